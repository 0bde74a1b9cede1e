# Keeps almost no state, for models that barely fit in memory.
_target_: torch.optim.Adafactor
lr: 1.0e-2
