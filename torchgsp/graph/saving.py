"""A graph's saved state: only tensors and plain values, which ``torch.load`` opens by default."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchgsp.graph.convert import Edges
from torchgsp.graph.origin import Origin, Part

_FORMAT = 1


def to_state(edges: Edges) -> dict[str, Any]:
    """Keep learned tensors themselves, so that the copy of a model's graph follows the copy's."""
    state = {name: _without_history(value) for name, value in edges._asdict().items()}
    if edges.node_ids is not None:
        state["node_ids"] = tuple(map(_plain_name, edges.node_ids))
    if edges.origin is not None:
        parts = [(_without_history(tensor), entries) for tensor, entries in edges.origin.parts]
        # Torch cannot copy sparse parameters.
        state["origin"] = parts if all(t.layout == torch.strided for t, _ in parts) else None
    return {"format": _FORMAT, **state}


def from_state(state: dict[str, Any]) -> Edges:
    """The reverse of :func:`to_state`."""
    if state["format"] > _FORMAT:
        raise ValueError(
            f"this graph was saved in format {state['format']} by a newer torchgsp; upgrade"
        )
    edges = Edges(**{name: state[name] for name in Edges._fields if name in state})
    if (parts := state.get("origin")) is None:
        return edges
    origin = Origin(tuple(Part(*part) for part in parts), state["edge_weight"].dtype)
    return edges._replace(origin=origin)


def _without_history(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        return torch.from_numpy(value.copy())
    return value.detach() if isinstance(value, Tensor) and not value.is_leaf else value


def _plain_name(name: Any) -> Any:
    """Return Python's equal of a NumPy scalar, also inside a tuple."""
    if type(name) is tuple:
        return tuple(map(_plain_name, name))
    return name.item() if isinstance(name, np.number | np.bool_ | np.character) else name
