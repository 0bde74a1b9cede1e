# Pre-train a speech encoder on audio without transcripts.
defaults:
  - override /model: data2vec
  - override /data: audio
  - override /optimizer: muon
  - override /scheduler: tri_stage

optimizer:
  lr: 2.0e-3

scheduler:
  phase_ratio: [0.03, 0.9, 0.07]

# With neither max_steps nor max_epochs, the run's length suits the amount of data.
trainer:
  monitor: null  # The loss may rise as the model improves, so the last model is kept.
