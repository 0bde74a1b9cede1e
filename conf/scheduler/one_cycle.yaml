_target_: torch.optim.lr_scheduler.OneCycleLR
pct_start: 0.3
cycle_momentum: false  # not every optimizer has momentum
