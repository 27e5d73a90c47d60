"""The back end for CPUs: Numba kernels on whole vector registers, on torch's own threads."""
