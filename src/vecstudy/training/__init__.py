"""The training loop, its data and checkpoints, and optimized backends that are checked against it."""
