# Translate sentences with Transformer-Tiny.
defaults:
  - override /model: transformer_tiny
  - override /data: pairs
  - override /optimizer: muon
  - override /scheduler: linear

optimizer:
  lr: 5.0e-3

trainer:
  max_epochs: 40
  max_steps: 30000  # which ends a large corpus first
  validate_every: 5%
  monitor: bleu
  keep_best: 5
