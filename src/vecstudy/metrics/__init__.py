"""Disentanglement and generalization scores, as functions of arrays."""
