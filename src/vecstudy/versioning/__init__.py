"""Code versions of runs: released hashes for this package, and observed file accesses for custom models."""
