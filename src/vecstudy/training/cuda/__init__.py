"""Training of many runs at once on a GPU: model stacks, CUDA graphs and Triton kernels."""
