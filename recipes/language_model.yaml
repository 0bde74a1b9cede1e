# Learn to continue plain text, from scratch or from a pretrained model.
defaults:
  - override /model: language_model
  - override /data: text
  - override /optimizer: auto
  - override /scheduler: linear

optimizer:
  # For LoRA, for a whole pretrained model, and from scratch.
  lr: ${if:${model.name},${if:${model.lora_rank},5.0e-4,5.0e-5},1.5e-2}
  weight_decay: ${if:${model.name},0.01,0.1}

# With neither max_steps nor max_epochs, the run's length suits the amount of text.
trainer:
  validations: ${if:${model.name},4,10}
