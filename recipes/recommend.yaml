# Recommend each user's next item from a log of events, with SASRec.
defaults:
  - override /model: sasrec
  - override /data: events
  - override /optimizer: muon
  - override /scheduler: linear

optimizer:
  lr: 1.0e-2
  weight_decay: 0.3

trainer:
  max_epochs: 24
  monitor: ndcg@10
  patience: 4
  validate_examples: 25000
