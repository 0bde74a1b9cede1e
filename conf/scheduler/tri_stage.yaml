_target_: trainkit.optim.schedules.TriStage
phase_ratio: [0.1, 0.4, 0.5]  # warm up, hold, decay
init_lr_scale: 0.01
final_lr_scale: 0.01
