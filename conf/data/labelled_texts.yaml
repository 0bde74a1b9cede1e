# A table of texts with their labels, under the tokenizer of model.name.
_target_: trainkit.tasks.classify.texts.LabelledTexts
model: ${model.name}
train: null  # a file, a list or a glob; without one, a small sample is used
valid: null  # without one, it is held out from train, evenly over the labels
test: null
text: text  # a column, or two for a pair of texts
label: label  # a column, or a list of 0/1 columns
kind: null  # single, multi or number; null decides from the data
max_length: null  # in tokens: 256, or fewer if the model needs; longer texts are cut, and counted
batch_size: 32
