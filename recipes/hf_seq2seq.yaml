# Fine-tune a Hugging Face encoder-decoder on paired text.
defaults:
  - override /model: pretrained
  - override /data: pretrained_pairs
  - override /optimizer: adamw
  - override /scheduler: linear

optimizer:
  lr: 3.0e-4  # suits T5 and LoRA; a whole BART wants about a tenth of it

trainer:
  max_epochs: 3
  log_every: 10
  validations: 4
  validate_examples: 200  # Each is decoded, which takes as long as training on it.
