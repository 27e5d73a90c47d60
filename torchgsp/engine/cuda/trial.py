"""One tiny problem, on which the kernels must agree with the reference before they are used."""

import torch
from torch import Tensor

from torchgsp.engine.base import Engine, Operator, step_scalars
from torchgsp.engine.reference import ReferenceEngine
from torchgsp.engine.structure import Structure

_NODES, _COLUMNS = 100, slice(0, 4)


@torch.inference_mode(False)
@torch.no_grad()
def require_agreement(kind: type[Engine], device: torch.device) -> None:
    """Raise if a back end does not compile on the device, or is wrong there."""
    nodes = torch.arange(1, _NODES, device=device)
    # A star with one ray that is a path, for rows both long and short.
    structure = Structure(torch.stack([(nodes - 1) * (nodes > 80), nodes]), _NODES)
    found, expected = (_solve(each(structure)) for each in (kind, ReferenceEngine))
    if not found.allclose(expected, rtol=1e-3, atol=1e-4):
        raise RuntimeError("they gave a wrong result on a trial problem")


def _solve(engine: Engine) -> Tensor:
    """Take a step of a recurrence, and then three iterations of conjugate gradient."""
    waves = torch.arange(4 * _NODES, dtype=torch.float32, device=engine.device).sin()
    entries = engine.entries(waves[: engine.num_slots] / 10, waves.dtype)
    operator, signal = Operator(entries, waves.new_ones(1, 4)), waves.view(_NODES, 4)
    x, r, p, q = engine.empty(4, 4, waves.dtype).zero_()
    terms = r, engine.load(signal, _COLUMNS, q), r
    engine.recur(operator, terms, step_scalars(1, 1, 0, 1, engine.device))
    dots = waves.new_zeros(4, 3, 4)
    dots[0, :1] = engine.dot(r, r)
    engine.conjugate_gradient(operator, (x, r, p, q, r), dots, waves.new_zeros(1, 4))
    engine.unload(x, signal, _COLUMNS)
    return signal
