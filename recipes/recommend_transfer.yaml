# Take a pre-trained recommender to a new catalogue.
defaults:
  - override /model: multi_interest
  - override /data: text_events
  - override /optimizer: muon
  - override /scheduler: linear

model:
  freeze_encoder: false  # true keeps the Transformer and the positions as they were pre-trained
  transductive: false  # true learns each item's id as well, which suits a catalogue that seldom changes

optimizer:
  lr: 3.0e-3
  weight_decay: 0.1

trainer:
  max_epochs: 10
  monitor: ndcg@10
  patience: 3
  validate_examples: 25000
