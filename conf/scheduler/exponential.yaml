_target_: torch.optim.lr_scheduler.ExponentialLR
gamma: 0.999  # per step
