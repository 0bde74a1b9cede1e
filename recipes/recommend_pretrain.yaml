# Pre-train a recommender on several catalogues' item text.
defaults:
  - override /model: multi_interest
  - override /data: domains
  - override /optimizer: muon
  - override /scheduler: linear

model:
  negatives: batch
  balance: 0.01
  separation: 0.01
  consistency: 0.1

optimizer:
  lr: 3.0e-3
  weight_decay: 0.1

trainer:
  max_epochs: 10
  monitor: sampled_ndcg@10
  validate_examples: 5000
  keep_every: 25%
