_target_: trainkit.optim.schedules.InverseSqrt
warmup: 0.05  # steps, or a fraction of the run
