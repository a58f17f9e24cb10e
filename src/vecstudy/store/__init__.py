"""Stored runs: records, weights, codes, archives and migrations."""
