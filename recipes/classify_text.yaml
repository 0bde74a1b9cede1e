# Classify texts with a pretrained encoder: one label, several, or a number.
defaults:
  - override /model: text_classifier
  - override /data: labelled_texts
  - override /optimizer: adamw
  - override /scheduler: linear

optimizer:
  lr: ${if:${model.lora_rank},5.0e-4,1.0e-4}  # suits a small encoder; a base-sized one wants about a third of it

trainer:
  log_every: 20
  validate_first: true  # so that the fitted head is kept if training only does worse
  validations: 5
  monitor: calibrated_loss
