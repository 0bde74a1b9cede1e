# Messages, ShareGPT conversations, Alpaca rows, or prompts and answers, under the template of model.name.
_target_: trainkit.tasks.chat.data.ChatData
model: ${model.name}
train: null  # a file, a list or a glob; without one, a small sample is used
valid: null  # without one, it is held out from train
test: null
source: null  # the column of prompts or messages; null recognises the usual headers
target: null  # the column of answers
system: null  # a system message for conversations that have none
max_length: null  # in tokens; null is 2,048, or the model's own limit if that is lower
batch_size: 8  # conversations at most
batch_tokens: 4096  # conversations times the longest of them, which bounds the memory
