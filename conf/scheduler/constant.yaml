_target_: trainkit.optim.schedules.Constant
warmup: 0  # steps, or a fraction of the run
