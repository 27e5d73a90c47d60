"""Which back end runs on a device."""

import functools
import importlib.util
import warnings

import torch

from torchgsp.engine.base import Engine
from torchgsp.engine.reference import ReferenceEngine


@functools.cache
def engine_type(device: torch.device) -> type[Engine]:
    """Return the fastest back end that works on ``device``. Its library is imported only now."""
    try:
        if device.type == "cpu":
            from torchgsp.engine.cpu.engine import CpuEngine

            return CpuEngine
        if device.type == "cuda" and importlib.util.find_spec("triton") is not None:
            from torchgsp.engine.cuda.engine import TritonEngine
            from torchgsp.engine.cuda.trial import require_agreement

            require_agreement(TritonEngine, device)
            return TritonEngine
    except Exception as error:  # A compiler can fail in any way.
        cause = f"{type(error).__name__}: {error}"
        warnings.warn(f"torchgsp runs on {device} without its fast kernels ({cause})", stacklevel=2)
    return ReferenceEngine
