_target_: trainkit.optim.schedules.Cyclic
rise: 0.125  # half a cycle: steps, or a fraction of the run
min_lr_scale: 0.1
