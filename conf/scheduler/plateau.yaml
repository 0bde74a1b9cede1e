# Cuts the rate after `patience` validations in a row without a new best.
_target_: trainkit.optim.schedules.Plateau
warmup: 0
factor: 0.5
patience: 1
