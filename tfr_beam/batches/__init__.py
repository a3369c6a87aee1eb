"""Arrow batches on their way into and out of kernels."""
