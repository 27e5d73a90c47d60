"""The back end for CUDA: Triton kernels."""
