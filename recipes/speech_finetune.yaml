# Fine-tune Whisper, or a CTC model such as wav2vec2, on your own recordings.
defaults:
  - override /model: pretrained_speech
  - override /data: pretrained_speech
  - override /optimizer: adamw
  - override /scheduler: linear

optimizer:
  lr: ${if:${model.lora_rank},1.0e-3,1.0e-4}  # These suit small models; a large one wants a tenth.

scheduler:
  warmup: 0.1

# With neither max_steps nor max_epochs, the run's length suits the amount of data.
trainer:
  monitor: wer
  log_every: 10
  validate_first: true  # The untouched model is scored, and kept unless training does better.
  validations: 4
  validate_examples: 200  # Each is decoded, which takes longer than training on it.
