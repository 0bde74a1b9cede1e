# Warm up, stay at the peak, then decay in a line. Suits runs that may be extended.
_target_: trainkit.optim.schedules.WarmupStableDecay
warmup: 0.05  # steps, or a fraction of the run
decay: 0.2
final_lr_scale: 0.0
