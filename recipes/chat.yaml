# Fine-tune a chat model on conversations, or on prompts and answers.
defaults:
  - override /model: chat
  - override /data: conversations
  - override /optimizer: adamw
  - override /scheduler: linear

optimizer:
  lr: ${if:${model.lora_rank},5.0e-4,5.0e-5}  # Adapters take ten times the rate of a whole model.

trainer:
  log_every: 10
  validations: 4
  validate_examples: 100  # One answer of each is written, which takes as long as training on it.
