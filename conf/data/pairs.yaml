# Paired text, with vocabularies learned from the training split.
_target_: trainkit.tasks.seq2seq.data.TextPairs
train: null  # a file, a list or a glob; without one, `sample` is used
valid: null  # without one, it is held out from train
test: null
source: source  # a header, a position, or the suffix of a parallel file
target: target
sample: sentences
tokenizer: subword  # or chars, words, or {source: chars, target: words}
vocab_size: null  # null suits it to the data
keep_space: true  # indentation is part of a text; false trims each one
batch_tokens: 2048  # rows times the longest row
batch_size: null
