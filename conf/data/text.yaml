# Plain text files, or a column of a table, cut into windows of tokens.
_target_: trainkit.tasks.language_model.data.TextData
model: ${model.name}
train: null  # a file, a list or a glob; without one, a small sample is used
valid: null  # without one, the end of train is held out
test: null
text: null  # a table's column; null is `text`
tokenizer: subword  # or chars, words; a pretrained model has its own
vocab_size: null  # null suits it to the data
context: null  # tokens in a window; null is 128, or 512 for a pretrained model
batch_tokens: null  # 1,024, or 2,048 for a pretrained model, unless batch_size is set
batch_size: null  # windows
