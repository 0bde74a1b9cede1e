# Learn any pairs of text with a small Transformer.
defaults:
  - override /model: transformer
  - override /data: pairs
  - override /optimizer: muon
  - override /scheduler: linear

data:
  sample: cmudict  # English pronunciation, used without data.train

optimizer:
  lr: 8.0e-3

# With neither max_steps nor max_epochs, the run's length suits the amount of data.
trainer:
  monitor: chrf  # which tells models apart on single words and on long sentences alike
  keep_best: 3
