# The original Transformer's schedule. Its peak, (width * warmup) ** -0.5 there, is optimizer.lr here.
_target_: trainkit.optim.schedules.InverseSqrt
warmup: 4000
