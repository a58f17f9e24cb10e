"""Sweeps: run selection, scheduling, and execution on local or Slurm workers."""
