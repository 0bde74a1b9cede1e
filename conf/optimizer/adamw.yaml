_target_: trainkit.optim.adamw.AdamW
lr: 1.0e-3
betas: [0.9, 0.98]
weight_decay: 0.01  # never applied to norms and biases
