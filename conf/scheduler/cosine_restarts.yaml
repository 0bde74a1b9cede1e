_target_: torch.optim.lr_scheduler.CosineAnnealingWarmRestarts
T_0: 1000  # steps in the first cycle
T_mult: 1
