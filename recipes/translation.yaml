# Translate sentences with Transformer-Tiny.
defaults:
  - override /model: transformer_tiny
  - override /data: pairs
  - override /optimizer: muon
  - override /scheduler: linear

model:
  dropout: 0.25

optimizer:
  lr: 5.0e-3
  weight_decay: 0.05

trainer:
  max_epochs: 32
  max_steps: 30000  # which ends a large corpus first
  validations: 20
  monitor: bleu
  keep_best: 5
  ema: 0.998
