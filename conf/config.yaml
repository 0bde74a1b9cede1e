# The root of every run. A recipe picks an option of each group and sets a few values.
# The keys under `trainer` and their defaults are those of trainkit.settings.Trainer.
defaults:
  - model: null
  - data: null
  - optimizer: adamw
  - scheduler: linear
  - _self_

seed: 0
init_from: null  # a run or export to take weights from
