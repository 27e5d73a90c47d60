"""Imported only while a model is traced, since this imports the compiler, which takes seconds."""

import torch

from torchgsp.engine import transforms


@torch.compiler.assume_constant_result
def is_transformed() -> bool:
    """Tell whether the trace is inside ``torch.func``, which cannot differentiate an operator."""
    return transforms.is_transformed()


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """Asked directly, some versions of the compiler say yes in every trace."""
    return torch.compiler.is_exporting()
