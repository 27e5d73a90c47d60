"""Calling a user's responses, and checking what they return."""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import HOST, ArrayLike
from torchgsp.engine import without_autocast

Response = Callable[[Tensor], Tensor]
"""Maps ``(M,)`` eigenvalues to ``(M,)`` gains, or to ``(M, J)`` for a bank."""


class Formula:
    """A response that depends on its parameters alone, so a filter need not call it to know it."""

    def __init__(self, formula: Callable[..., Tensor], **parameters: ArrayLike) -> None:
        self.formula, self._given = formula, parameters

    def parameters(self) -> dict[str, Tensor]:
        """Return their present values. Tensors are the user's own, which an optimiser updates."""
        return {name: checks.as_given(value, name) for name, value in self._given.items()}

    def landmarks(self) -> Tensor:
        """Return the ends and the middle of a band, however narrow it is."""
        values = {name: value.detach().to(HOST) for name, value in self.parameters().items()}
        if "low" not in values:
            return torch.empty(0, device=HOST)
        low, high = torch.broadcast_tensors(values["low"].double(), values["high"].double())
        return torch.stack([low, high, (low + high) / 2]).flatten()

    def __call__(self, eigenvalues: Tensor) -> Tensor:
        device = eigenvalues.device
        values = [checks.as_parameter(value, name, device) for name, value in self._given.items()]
        is_bank = any(value.ndim for value in values)
        return self.formula((eigenvalues[:, None] if is_bank else eigenvalues).double(), *values)


def is_list(response: object) -> bool:
    """Tell whether a bank is given as a list of responses."""
    return isinstance(response, Sequence | torch.nn.ModuleList) and not isinstance(response, str)


def members_of(response: Response | Sequence[Response]) -> list[Response]:
    """Return the functions of a response or a list."""
    return list(response) if is_list(response) else [response]  # type: ignore[arg-type, list-item]


def kind_of(function: Response) -> Hashable:
    """Return what stays the same when a line of code makes its response anew on each call."""
    if isinstance(function, functools.partial):  # Those that torch.func makes must never match.
        return weakref.ref(function)
    function = function.formula if isinstance(function, Formula) else function
    return getattr(function, "__code__", id(function))


def respond(response: Response | Sequence[Response], eigenvalues: Tensor, name: str) -> Tensor:
    """Return the gains of a response or a bank, with only their shape checked."""
    gains = [_evaluate(member, eigenvalues, name) for member in members_of(response)]
    if not is_list(response):
        return gains[0]
    if not gains or any(member.ndim != 1 for member in gains):
        raise ValueError("a list of responses must hold at least one, and no bank")
    return torch.stack(gains, 1)


def sample_response(response: Response | Sequence[Response], eigenvalues: Tensor) -> Tensor:
    """Return the finite float64 gains of a response or a bank."""
    gains = respond(response, eigenvalues, "response").double()
    require_all(gains.isfinite(), gains, eigenvalues, "response", "must be finite")
    return gains


@without_autocast  # In half precision a response is too rough for any tolerance.
def _evaluate(function: object, eigenvalues: Tensor, name: str) -> Tensor:
    if not callable(function):
        raise TypeError(f"{name} must be a function of the eigenvalues, not {function!r}")
    returned = function(eigenvalues.clone())
    gains = checks.as_tensor(returned, f"the {name}'s result", eigenvalues.device)
    size = len(eigenvalues)
    if gains.shape[:1] != (size,) or gains.ndim > 2 or gains.numel() == 0:
        raise ValueError(
            f"{name} returned shape {tuple(gains.shape)} for {size} eigenvalues, "
            f"but must return ({size},), or ({size}, filters) for a bank"
        )
    return gains


def require_all(holds: Tensor, gains: Tensor, eigenvalues: Tensor, name: str, rule: str) -> None:
    """Raise, naming the first eigenvalue at which ``rule`` does not hold."""
    if not holds.all():
        first = tuple((~holds).nonzero()[0].tolist())
        raise ValueError(
            f"{name} returned {float(gains.detach()[first]):g} at the eigenvalue "
            f"{float(eigenvalues.detach()[first[0]]):g}, but {rule} from 0 to lmax"
        )
