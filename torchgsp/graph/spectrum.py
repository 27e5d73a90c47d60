"""An interval that holds a Laplacian's spectrum, for each graph of a batch."""

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import gather, scatter_max, scatter_sum
from torchgsp.graph.adjacency import Adjacency
from torchgsp.linalg import SymmetricMatrix, largest_eigenvalue

_MARGIN = 1.01
# A norm of this order is a smooth maximum, at most 0.6% high for a billion equal terms.
_NORM_ORDER = 4096
_ROUNDING = 1e-6


def upper_bound(adjacency: Adjacency, kind: str) -> Tensor:
    """Return the Lanczos estimate with a margin, or a bound from the degrees if that is lower.

    The second is what ends the search on paths and meshes, where Lanczos is slowest.
    """
    return adjacency.derived(_upper_bound, kind)


def _upper_bound(adjacency: Adjacency, kind: str) -> Tensor:
    ceiling = adjacency.constant(_ceiling, kind)
    if not adjacency.structure.has_edges:
        return ceiling
    estimate = _MARGIN * largest_eigenvalue(adjacency.laplacian(kind), ceiling, 1 / _MARGIN)
    if not estimate.requires_grad:
        return estimate.minimum(ceiling)
    below = estimate < ceiling
    if below.all():
        return estimate
    ceiling = _ceiling(adjacency, kind)
    return torch.where(below, estimate, ceiling) if below.any() else ceiling


def _ceiling(adjacency: Adjacency, kind: str) -> Tensor:
    """Return 2 if normalised, or else the largest sum of degrees across an edge."""
    structure, degree = adjacency.structure, adjacency.degree_without_loops()
    if kind != "combinatorial":
        return 2 * (structure.sum_by_graph(degree) > 0).double()
    low, high = structure.ends
    sums = torch.add(*structure.at_ends(degree))
    top = structure.max_by_graph(scatter_max(sums.detach(), low, structure.num_nodes))
    unit = structure.by_node(torch.where(top > 0, top, 1.0))
    ratios = sums / (unit if structure.batch is None else gather(unit, low))
    near = (ratios > 0.98).nonzero()[:, 0]  # The others' powers are below 1e-35.
    # A shard holds only half of an edge that leaves it.
    powers = gather(ratios, near) ** _NORM_ORDER / (1 + (high[near] >= structure.num_nodes))
    total = structure.sum_by_graph(scatter_sum(powers, low[near], structure.num_nodes))
    norm: Tensor = top * torch.where(top > 0, total, 1.0) ** (1 / _NORM_ORDER)
    return (1 + _ROUNDING) * norm


def on_unit_interval(
    adjacency: Adjacency, kind: str, lmax: ArrayLike | None
) -> tuple[SymmetricMatrix, Tensor]:
    """Return ``2 L / lmax - I``, whose spectrum lies in [-1, 1], and each graph's ``lmax``."""
    problem = adjacency, lmax
    if isinstance(lmax, Tensor) and lmax.requires_grad and torch.is_grad_enabled():
        return _rescaled(problem, kind)
    version = lmax if lmax is None else checks.as_tensor(lmax, "lmax").tolist()
    return adjacency.results.get(_rescaled, problem, kind, version=version)


def _rescaled(
    problem: tuple[Adjacency, ArrayLike | None], kind: str
) -> tuple[SymmetricMatrix, Tensor]:
    adjacency, lmax = problem
    bound = upper_bound(adjacency, kind) if lmax is None else _checked(adjacency, kind, lmax)
    return adjacency.laplacian(kind).affine(2 / torch.where(bound > 0, bound, 1.0), -1.0), bound


def _checked(adjacency: Adjacency, kind: str, lmax: ArrayLike) -> Tensor:
    """Refuse a user's bound if it is too low, since the recurrence would then explode."""
    structure = adjacency.structure
    given = checks.as_parameter(lmax, "lmax", structure.device).to(structure.device)
    if given.ndim:
        checks.require_shape(given, "lmax", (structure.num_graphs,), "one bound for each graph")
    checks.require_not_negative(given, "lmax")
    given = structure.parameter(given, "lmax").expand(structure.num_graphs)
    generous, ceiling = given.detach() * (1 + _ROUNDING), adjacency.constant(_ceiling, kind)
    constant = adjacency.detached()
    if (generous >= ceiling).all() or (generous >= upper_bound(constant, kind)).all():
        return given
    largest = largest_eigenvalue(constant.laplacian(kind), ceiling)
    if (short := (generous < largest).nonzero()).numel():
        graph = int(short[0])
        raise ValueError(
            f"lmax is {float(given.detach()[graph]):g}, but the Laplacian has the eigenvalue "
            f"{float(largest[graph]):g}; raise lmax, or leave it unset"
        )
    return given
