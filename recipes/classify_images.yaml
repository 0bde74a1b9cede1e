# Classify images with a pretrained network: one label, several, or a number.
defaults:
  - override /model: image_classifier
  - override /data: labelled_images
  - override /optimizer: adamw
  - override /scheduler: linear

optimizer:
  lr: ${if:${model.lora_rank},3.0e-4,1.0e-4}  # DINOv2 takes a twentieth of the second

trainer:
  log_every: 10
  validate_first: true  # so that the fitted head is kept if training only does worse
  validations: 2
  monitor: calibrated_loss
