"""Sparse kernels: the only layer that knows one device from another."""

from torchgsp.engine.base import Engine, Operator, step_scalars
from torchgsp.engine.constants import Constants, constant_property
from torchgsp.engine.indexing import Partition, gather, scatter_max, scatter_sum
from torchgsp.engine.memory import allocate, require_memory
from torchgsp.engine.numerics import (
    differs,
    exact_product,
    opaque,
    root,
    without_autocast,
    working_dtype,
)
from torchgsp.engine.selection import engine_type
from torchgsp.engine.sparse import sparse_csr
from torchgsp.engine.structure import MAX_NODES, Structure
from torchgsp.engine.transforms import untraced

__all__ = [
    "MAX_NODES",
    "Constants",
    "Engine",
    "Operator",
    "Partition",
    "Structure",
    "allocate",
    "constant_property",
    "differs",
    "engine_type",
    "exact_product",
    "gather",
    "opaque",
    "require_memory",
    "root",
    "scatter_max",
    "scatter_sum",
    "sparse_csr",
    "step_scalars",
    "untraced",
    "without_autocast",
    "working_dtype",
]
