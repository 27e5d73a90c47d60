"""``W* W`` of a bank of polynomials, which is the single filter ``sum(p_j²)``."""

import torch
from torch import Tensor

from torchgsp.checks import HOST
from torchgsp.linalg import ConvergenceError
from torchgsp.spectral import approximation


def _energy(bank: Tensor, count: int) -> Tensor:
    return approximation.sample(bank, count).square().sum(2, keepdim=True)


def bounds(bank: Tensor) -> tuple[Tensor, Tensor]:
    """Return each graph's least and largest gain of that filter."""
    count = 64 * bank.shape[1]
    energy = _energy(bank, count)[..., 0]
    lower, upper = energy.amin(1), energy.amax(1)
    # Between the samples a polynomial of degree 2 * order strays this far at most (Bernstein).
    slack = (upper - lower) * (torch.pi * bank.shape[1] / count) ** 2 / 2
    return (lower - slack).clamp(min=0), upper + slack


def reciprocal(bank: Tensor, rtol: float) -> Tensor:
    """Return the polynomial that inverts that filter, in 2 to 8 times fewer products than CG."""
    device, bank = bank.device, bank.to(HOST)
    lower, upper = _energy(bank.detach(), 64 * bank.shape[1])[..., 0].aminmax(dim=1)
    if (lower <= 1e-8 * upper).any():
        raise ValueError("the bank has no inverse: all its filters vanish at one frequency")
    condition, least = float((upper / lower).max()), approximation.OVERSAMPLING * bank.shape[1]
    tol = max(rtol / condition, 1e-14 * condition**0.5)
    for count in [size for size in approximation.GRIDS if size >= least] or [least]:
        if (series := approximation.truncate(1 / _energy(bank, count), tol)) is not None:
            return series.to(device)
    raise ConvergenceError(
        f"a polynomial of degree {count // approximation.OVERSAMPLING} does not invert the bank to "
        f"{rtol:.1e}; loosen rtol, or choose scales that leave no gap in the spectrum"
    )
