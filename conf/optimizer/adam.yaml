_target_: torch.optim.Adam
lr: 1.0e-3
betas: [0.9, 0.98]
