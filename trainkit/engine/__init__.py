"""The loop, its state, checkpoints, processes and devices."""
