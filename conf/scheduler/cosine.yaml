_target_: trainkit.optim.schedules.Cosine
warmup: 0.05  # steps, or a fraction of the run
final_lr_scale: 0.0
