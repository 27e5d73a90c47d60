"""Finding the plateaus of a total variation problem's solution. The search runs on the host."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchgsp.engine import Structure, allocate, gather
from torchgsp.engine.indexing import inverse_permutation
from torchgsp.engine.sparse import compressed_rows
from torchgsp.monitor import Task

# Of the largest magnitude in a column, a step between plateaus that rounding cannot reverse.
CLEAR_STEP = 1e-5
_HOST = torch.device("cpu")
# About a tenth of a second, after which the work can be interrupted.
_VISITS_A_LAUNCH = 3_000_000


class _Arcs(NamedTuple):
    pointers: Tensor
    heads: Tensor
    twins: Tensor
    edges: Tensor


def _arcs(structure: Structure) -> _Arcs:
    """List both directions of each edge, in the engine's order, which keeps neighbours close."""
    ends = gather(structure.engine.rank, structure.ends.flatten()).view(2, -1)
    pointers, order = compressed_rows(ends.flatten(), structure.num_nodes)
    twins = inverse_permutation(order).roll(structure.num_edges)[order].to(pointers.dtype)
    edges = (order % max(1, structure.num_edges)).to(pointers.dtype)
    return _Arcs(*(part.cpu() for part in (pointers, ends.flip(0).flatten()[order], twins, edges)))


def find_plateaus(
    structure: Structure, weights: Tensor, lam: Tensor, y: Tensor, mass: Tensor
) -> tuple[Tensor, Tensor]:
    """Minimise ``Σ mass (x - y)² / 2 + lam Σ w |x[i] - x[j]|`` for ``(N, C)`` float64 columns.

    Returns:
        ``x``, and the number of each node's plateau. Where an edge that costs anything has less
        than a clear step, the higher plateau has the higher number.
    """
    from torchgsp.engine.cpu.launch import launch
    from torchgsp.variation import kernels

    (size, count), engine = y.shape, structure.engine
    arcs = structure.constants.get(_arcs, structure)
    network = kernels.Network(size, *arcs[:3], gather(weights.cpu(), arcs.edges))
    mass, values = (gather(part, engine.order).T.flatten().cpu() for part in (mass, y))
    plateaus = torch.empty_like(values, dtype=torch.int32)
    columns = kernels.Columns(count, lam.cpu().contiguous(), mass, values, plateaus)

    workers = min(count, torch.get_num_threads())
    lengths = len(arcs.heads), len(arcs.heads), size, size, size, size, size, 2 * size
    dtypes = [torch.float64] * 3 + [torch.int32] * 3 + [torch.bool, torch.int32]
    space = [allocate((workers * n,), t, _HOST) for n, t in zip(lengths, dtypes, strict=True)]
    work = kernels.Work._make([*space, torch.zeros(3 * workers, dtype=torch.int64, device=_HOST)])
    task = Task("total variation")
    while (done := int(work.cursor[2::3].sum())) < size * count:
        task.reach(done / (size * count))
        launch(kernels.advance, workers, y.dtype, network, columns, workers, work, _VISITS_A_LAUNCH)
    values, plateaus = (
        gather(part.to(y.device).view(count, size).T, engine.rank) for part in (values, plateaus)
    )
    return values, plateaus
