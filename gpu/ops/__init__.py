"""One module for each group of ops: how they become views and kernels."""
