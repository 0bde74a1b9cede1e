_target_: torch.optim.lr_scheduler.StepLR
step_size: 1000  # in steps, not epochs
gamma: 0.5
