"""Correct and Smooth, after Huang, He, Singh, Lim and Benson."""

from dataclasses import replace

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import opaque, working_dtype
from torchgsp.graph import Adjacency, Graph, adjacency_of, as_signal
from torchgsp.learning.classification import Prediction
from torchgsp.learning.label_filter import require_alpha
from torchgsp.learning.priors import normalise
from torchgsp.learning.sources import as_sources
from torchgsp.linalg import ConvergenceError, Stopping, System, solve

# A spread error this many times below the labels' mean error is too faint to have a direction.
_LARGEST_SCALE = 1000.0
_SUM_TOLERANCE = 0.02
_ROUNDS = 100


@opaque
def correct_and_smooth(
    graph: Graph,
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    correction: ArrayLike = 4.0,
    smoothing: ArrayLike = 4.0,
) -> Prediction:
    """Improve a model's soft predictions ``P`` with the graph and the known labels ``Y``.

    Let ``S(B, α)`` be the ``X`` with ``X = clip((α D^-½ W D^-½ X + B) / (1 + α))``. The model's
    errors at the labels are spread, ``E = S(Y - P, correction)`` within ±1, and each row of ``E``
    is scaled to the mean size of those errors. Then ``P + E``, with ``Y`` at the labels, is
    smoothed by ``S(·, smoothing)`` within 0 and 1, and each row is divided by its sum.

    This is the limit of PyG's ``CorrectAndSmooth`` with many layers, whose alphas are
    ``α / (1 + α)``: 0.8 by default. The result keeps the given labels, and is differentiable
    in the probabilities, both strengths and the edge weights.

    Args:
        graph: The graph.
        probabilities: ``(N, K)``, with rows that sum to 1. Column ``k`` is class ``k``.
        labels: ``(N,)`` integers below ``K``, with -1 for an unlabelled node.
        correction: How far the errors spread.
        smoothing: How far the corrected predictions spread.

    Example:
        >>> path = Graph.from_edges([[0, 1, 2], [1, 2, 3]])
        >>> guesses = [[0.4, 0.6], [0.4, 0.6], [0.1, 0.9], [0.1, 0.9]]
        >>> correct_and_smooth(path, guesses, [0, -1, -1, 1], smoothing=1.0).labels
        tensor([0, 0, 1, 1])
    """
    given = as_signal(graph, probabilities, "probabilities")
    soft = _checked(given.to(working_dtype(given.dtype)))
    sources, width = as_sources(graph, labels), soft.shape[1]
    nodes, known = sources.nodes, sources.classes[sources.columns]
    if len(known) and known.max() >= width:
        raise ValueError(
            f"labels has the class {int(known.max())}, but probabilities has only the columns "
            f"0 to {width - 1}"
        )
    correction, smoothing = (
        _strength(graph, *each) for each in ((correction, "correction"), (smoothing, "smoothing"))
    )
    classes = torch.arange(width, device=graph.device)
    one_hot = (known[:, None] == classes).to(soft.dtype)

    errors = torch.zeros_like(soft).index_put((nodes,), one_hot - soft[nodes])
    # Each graph of a batch has its own mean error.
    adjacency = adjacency_of(graph)
    structure = adjacency.structure
    counts = sources.counts(structure).sum(1).clamp(min=1).to(soft.dtype)
    typical = structure.by_node((structure.sum_by_graph(errors.abs().sum(1)) / counts)[:, None])
    spread = _clipped_filter(adjacency, errors, correction, -1.0)
    sizes = spread.abs().sum(1, keepdim=True)
    is_clear = sizes * _LARGEST_SCALE > typical
    corrected = soft + spread * torch.where(is_clear, typical / sizes.where(is_clear, 1.0), 1.0)

    scores = _clipped_filter(adjacency, corrected.index_put((nodes,), one_hot), smoothing, 0.0)
    result = normalise(scores).index_put((nodes,), one_hot)
    return Prediction(result.argmax(1), result.to(given.dtype), classes)


def _clipped_filter(adjacency: Adjacency, signal: Tensor, alpha: Tensor, low: float) -> Tensor:
    """Return ``S(signal, alpha)`` within ``low`` and 1.

    Each round holds the entries that a step of the iteration would clip, and solves for the others.
    The last solve is an exact statement about the result, and so gives its gradient.
    """
    if len(signal) == 0:
        return signal
    matrix, damping = adjacency.normalized(), alpha / (1 + alpha)
    stopping = Stopping.for_user(signal.dtype, None, None)
    stopping = replace(stopping, condition=1 + 2 * float(alpha.detach()))
    x = solve(System(matrix, 1.0, alpha, scale=adjacency.scale), signal, stopping).x
    for _ in range(_ROUNDS):
        with torch.no_grad():
            stepped = signal.lerp(matrix @ x, damping.to(x))
            clipped = stepped.clamp(low, 1)
        if (clipped - x.detach()).norm() <= 3 * stopping.rtol * signal.detach().norm():
            return x.clamp(low, 1)
        free = clipped == stepped
        held = clipped.masked_fill(free, 0)
        rhs = signal + alpha.to(x.dtype) * (matrix @ held)
        system = System(matrix, 1.0, alpha, free, adjacency.scale)
        x = held + solve(system, rhs, stopping, initial=clipped).x
    raise ConvergenceError("the clipped scores did not settle; lower correction and smoothing")


def _checked(soft: Tensor) -> Tensor:
    if soft.ndim != 2 or soft.shape[1] == 0:
        raise ValueError(
            f"probabilities must have one column for each class, not the shape {tuple(soft.shape)}"
        )
    remedy = "probabilities are not negative and each row sums to 1; apply softmax to logits"
    checks.require_between(soft, "probabilities", 0, rule=remedy)
    sums = soft.sum(1)
    checks.require_between(
        sums, "probabilities.sum(1)", 1 - _SUM_TOLERANCE, 1 + _SUM_TOLERANCE, remedy
    )
    return soft


def _strength(graph: Graph, value: ArrayLike, name: str) -> Tensor:
    alpha = checks.as_number(value, name, graph.device)
    require_alpha(alpha, name)
    return alpha
