# Recommend each user's next item from a log of events.
defaults:
  - override /model: sasrec
  - override /data: events
  - override /optimizer: muon
  - override /scheduler: linear

optimizer:
  lr: 1.0e-2
  weight_decay: 0.3

# With neither max_steps nor max_epochs, it runs for 14 epochs, and for at least 100 steps.
trainer:
  monitor: ndcg@10
  patience: 3
  ema: 0.98
  validate_examples: 25000
