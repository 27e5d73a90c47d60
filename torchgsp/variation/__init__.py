"""Total variation: denoising and inpainting that keep sharp boundaries."""

from torchgsp.variation.denoising import tv_denoise

__all__ = ["tv_denoise"]
