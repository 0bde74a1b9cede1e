# Paired text under the tokenizer of model.name.
_target_: trainkit.tasks.huggingface.data.PretrainedPairs
model: ${model.name}
train: null  # a file, a list or a glob; without one, a small sample is used
valid: null  # without one, it is held out from train
test: null
source: source  # a header, a position, or the suffix of a parallel file
target: target
keep_space: true  # indentation and line breaks around a text are part of it
prefix: null  # put before every source, such as "summarize:"
max_source_length: 512  # in tokens; longer texts are cut, and counted
max_target_length: 128
batch_tokens: 2048  # rows times the longest row
batch_size: 32  # rows at most
