"""Weights that are read again on each call, from the tensors that an optimiser updates."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Part(NamedTuple):
    """A tensor that holds weights: all its values, or a matrix's at the ``(2, E)`` ``entries``."""

    tensor: Tensor
    entries: Tensor | None = None

    def read(self) -> Tensor:
        """Return the weights as they are now."""
        tensor, entries = self
        if entries is None:
            return tensor.reshape(-1)
        if tensor.layout == torch.strided:
            values = tensor[entries[0], entries[1]]
            is_whole = bool(values.count_nonzero() == tensor.count_nonzero())
        else:
            present, values = sparse_entries(tensor)
            is_whole = present.equal(entries)
        if not is_whole:
            raise ValueError(
                "the adjacency matrix has other entries than when the graph was built from it; "
                "build the graph again"
            )
        return values


class Origin(NamedTuple):
    """Weights that are ``parts`` end to end, converted to ``dtype``."""

    parts: tuple[Part, ...]
    dtype: torch.dtype

    def read(self, device: torch.device) -> Tensor:
        """Return the weights as they are now."""
        parts = [part.read().to(device, self.dtype) for part in self.parts]
        return parts[0] if len(parts) == 1 else torch.cat(parts)


def origin_of(parts: Iterable[Part], dtype: torch.dtype) -> Origin | None:
    """Return where to read weights from, if any are learned. Otherwise a copy serves."""
    parts = tuple(parts)
    is_learned = (t.requires_grad or isinstance(t, torch.nn.Parameter) for t, _ in parts)
    return Origin(parts, dtype) if any(is_learned) else None


def sparse_entries(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ``(2, M)`` positions and the values of a torch sparse matrix."""
    if matrix.layout == torch.sparse_csr:
        rows = torch.repeat_interleave(matrix.crow_indices().diff())
        return torch.stack([rows, matrix.col_indices()]), first_order_only(matrix.values())
    entries = matrix.to_sparse_coo().coalesce()
    return entries.indices(), first_order_only(entries.values())


def first_order_only(values: Tensor) -> Tensor:
    """Refuse the second derivatives that torch's sparse tensors would silently make zero."""
    if values.requires_grad:
        values.register_hook(_refuse_second_derivative)
    return values


def _refuse_second_derivative(gradient: Tensor) -> None:
    if torch.is_grad_enabled():
        raise NotImplementedError(
            "torch has no second derivatives through the values of a sparse tensor; keep the "
            "weights in a vector, with Graph.from_edges(indices, values) and graph.edge_weight"
        )
