# Recognise speech, from scratch or after speech_pretrain.
defaults:
  - override /model: ctc
  - override /data: transcribed
  - override /optimizer: muon
  - override /scheduler: tri_stage

optimizer:
  lr: 4.0e-3
  weight_decay: 0.3

scheduler:
  phase_ratio: [0.1, 0.4, 0.5]
  final_lr_scale: 0.05

# With neither max_steps nor max_epochs, the run's length suits the amount of data.
trainer:
  monitor: wer
  validations: 20
  keep_best: 5
  ema: 0.995
