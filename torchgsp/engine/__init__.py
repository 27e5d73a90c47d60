"""Sparse kernels: the only layer that knows a CPU from a CUDA device, or one process from many."""

import functools
import importlib.util

import torch

from torchgsp.engine.base import FROZEN_BELOW, MAX_WIDTH, Coefficient, Operator, block_width
from torchgsp.engine.frame import Frame
from torchgsp.engine.indexing import gather, scatter_max, scatter_sum
from torchgsp.engine.layout import Layout, sparse_csr
from torchgsp.engine.memo import Memo
from torchgsp.engine.memory import allocate, require_memory
from torchgsp.engine.numerics import is_transformed, opaque, root, without_autocast, working_dtype
from torchgsp.engine.row_sums import Partition
from torchgsp.engine.structure import MAX_NODES, Structure
from torchgsp.engine.team import ALONE, Team
from torchgsp.engine.torch_engine import TorchOperator

__all__ = [
    "ALONE",
    "FROZEN_BELOW",
    "MAX_NODES",
    "MAX_WIDTH",
    "Coefficient",
    "Frame",
    "Layout",
    "Memo",
    "Operator",
    "Partition",
    "Structure",
    "Team",
    "allocate",
    "block_width",
    "for_structure",
    "gather",
    "is_transformed",
    "opaque",
    "require_memory",
    "root",
    "scatter_max",
    "scatter_sum",
    "select",
    "sparse_csr",
    "without_autocast",
    "working_dtype",
]


@functools.cache
def select(device: torch.device) -> type[Operator]:
    """Return the fastest engine that runs on ``device``."""
    if device.type == "cuda" and importlib.util.find_spec("triton") is not None:
        from torchgsp.engine.triton_engine import TritonOperator

        return TritonOperator
    return TorchOperator


def for_structure(structure: Structure) -> type[Operator]:
    """Return the engine for a structure, which may be one process's part of a larger one."""
    if structure.team.is_distributed:
        from torchgsp.engine.sharded_engine import ShardedOperator

        return ShardedOperator
    return select(structure.device)
