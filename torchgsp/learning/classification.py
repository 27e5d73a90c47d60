"""Classification by the largest filtered score."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import Structure, gather
from torchgsp.graph import Graph, adjacency_of, operation, require_graph
from torchgsp.learning.label_filter import require_alpha, result_dtype
from torchgsp.learning.poisson import poisson_probabilities
from torchgsp.learning.priors import as_priors, class_factors, normalise
from torchgsp.learning.shares import label_shares
from torchgsp.learning.sources import as_sources

# Each method's alpha and sigma. Poisson learning proper is the limit of a large alpha.
_DEFAULTS = {"filter": (19.0, 0.25), "poisson": (1e5, 0.0)}


@dataclass(frozen=True)
class Prediction:
    """The result of :func:`classify`.

    Attributes:
        labels: ``(N,)``, each node's class, or -1 if no path leads to a label.
        probabilities: ``(N, K)``, with rows that sum to 1.
        classes: ``(K,)``, the class of each column: the distinct labels, in rising order.
    """

    __module__ = "torchgsp"

    labels: Tensor
    probabilities: Tensor
    classes: Tensor


@operation
def classify(
    graph: Graph,
    labels: ArrayLike,
    alpha: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    *,
    method: str = "filter",
    balance: ArrayLike = 0.0,
    class_weight: ArrayLike | None = None,
    priors: ArrayLike | None = None,
    edge_weight: ArrayLike | None = None,
) -> Prediction:
    """Give every node the class ``argmax F``, where ``F`` is :func:`ssl_filter` of the labels.

    The probabilities are shares of the scores, ``F[i, k] / F[i].sum()``, and not chances of being
    right: :func:`label_nodes` gives those. They are within 1e-3 (1e-7 in float64) on every node,
    even where ``F`` itself is far too small for floating point, and differentiable in every
    parameter and the edge weights. As in the paper, a labelled node is classified like any other,
    and its neighbours may outvote its label.

    Args:
        graph: The graph. Results are float64 if it, or a tensor ``alpha`` or ``sigma``, is.
        labels: ``(N,)`` integers, with -1 for an unlabelled node.
        alpha: The strength of the smoothing, from 0 to 1e10: 19, or 1e5 for Poisson learning.
        sigma: 0.5 gives the normalised Laplacian, 1 the standard one, and 0 PageRank. The default
            is 0.25, or 0 for Poisson learning.
        method: ``"filter"``, or ``"poisson"`` to take from each row the shares that the classes
            have among its component's labels, which suits very few labels.
        balance: Each label counts as its class's number of labels to the power ``-balance``, so 1
            gives every class the same say.
        class_weight: A factor on the labels of each class, in rising order.
        priors: The relative sizes of the classes that have labels, in rising order; in a batch,
            perhaps a row for each graph. The predicted classes are brought close to them.
        edge_weight: Weights to use instead of the graph's own, such as those from :func:`tune`.

    Example:
        >>> path = Graph.from_edges([[0, 1, 2], [1, 2, 3]], num_nodes=5)
        >>> classify(path, [7, -1, -1, 9, -1]).labels
        tensor([ 7,  7,  9,  9, -1])
    """
    if edge_weight is not None:
        graph = require_graph(graph).with_weights(edge_weight)
    sources, adjacency = as_sources(graph, labels), adjacency_of(graph)
    structure, classes = adjacency.structure, sources.classes
    default_alpha, default_sigma = _DEFAULTS[checks.require_choice(method, "method", _DEFAULTS)]
    dtype = result_dtype(graph, alpha, sigma)

    def number(value: ArrayLike, name: str) -> Tensor:
        return structure.parameter(checks.as_number(value, name, graph.device), name)

    alpha = number(default_alpha if alpha is None else alpha, "alpha")
    require_alpha(alpha)
    sigma, balance = (
        number(default_sigma if sigma is None else sigma, "sigma"),
        number(balance, "balance"),
    )
    checks.require_between(balance, "balance", -2, 2, "it must lie in [-2, 2]")
    if len(classes) == 0:
        nothing = classes.new_zeros((graph.num_nodes, 0), dtype=dtype)
        return Prediction(classes.new_full((graph.num_nodes,), -1), nothing, classes)
    sizes = None if priors is None else as_priors(priors, classes, structure)
    if balance.requires_grad or balance != 0:
        sources = sources.balanced(structure, balance)
    if class_weight is not None:
        factors = gather(_as_class_weight(class_weight, classes, structure), sources.columns)
        sources = sources._replace(weights=sources.weights * factors)

    # Matching the classes' sizes magnifies the shares' errors.
    precision = dtype if sizes is None else torch.float64
    if method == "poisson":
        shares, reached = poisson_probabilities(adjacency, sources, alpha, sigma, precision)
    else:
        matrix = adjacency.normalized()
        shares, reached = label_shares(adjacency, matrix, sources, alpha, sigma, precision)
    if sizes is not None:
        factors = structure.by_node(class_factors(structure, shares, reached, sizes))
        shares = torch.where(reached[:, None], normalise(shares * factors), shares)
    predicted = torch.where(reached, classes[shares.max(1).indices], -1)
    return Prediction(predicted, shares.to(dtype), classes)


def _as_class_weight(class_weight: ArrayLike, classes: Tensor, structure: Structure) -> Tensor:
    factors = checks.as_parameter(class_weight, "class_weight", classes.device)
    meaning = "one factor for each class that has a label, in rising order"
    checks.require_shape(factors, "class_weight", classes.shape, meaning)
    checks.require_positive(factors, "class_weight")
    return structure.parameter(factors, "class_weight")
