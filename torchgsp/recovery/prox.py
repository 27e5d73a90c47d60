"""Proximal operators: ``argmin_x |x - v|² / 2 + threshold * R(x)``.

They work on whole batches, broadcast their parameters against ``v``, and have finite gradients
everywhere.
"""

import math

import torch
from torch import Tensor

from torchgsp import checks
from torchgsp.checks import ArrayLike
from torchgsp.engine import opaque, working_dtype
from torchgsp.recovery.groups import Groups
from torchgsp.recovery.problems import as_floats_beside, ratio

_NEWTON_LIMIT = 200
# Small groups, such as the scales of a node, finish without a result being read from the device.
_UNCHECKED_PASSES = 4


def _parameter(value: ArrayLike, name: str, v: Tensor) -> Tensor:
    tensor = checks.as_tensor(value, name)
    checks.require_not_negative(tensor, name)
    checks.require_broadcast(tensor, name, v.shape, "v")
    return tensor.to(v.device, working_dtype(v.dtype))


def prox_l1(v: ArrayLike, threshold: ArrayLike, tau: ArrayLike = 1.0) -> Tensor:
    """The prox of ``sum(tau * |x|)``: ``sign(v) max(|v| - threshold * tau, 0)``.

    Example:
        >>> prox_l1(torch.tensor([3.0, -0.5]), 1.0)
        tensor([2., 0.])
    """
    v = as_floats_beside(v, "v", threshold, tau)
    return shrink(v, _parameter(threshold, "threshold", v) * _parameter(tau, "tau", v)).to(v.dtype)


def shrink(v: Tensor, threshold: Tensor) -> Tensor:
    """Like :func:`prox_l1`, unchecked."""
    return v - _clamp(v, threshold)


def _clamp(v: Tensor, limit: Tensor) -> Tensor:
    if torch.is_grad_enabled() and (v.requires_grad or limit.requires_grad):
        # Where v and the limit are both zero, torch's clamp would give v a gradient.
        return torch.where(v.abs() >= limit, v.sign() * limit, v)
    return v.clamp(-limit, limit)


def project_ball(v: ArrayLike, radius: ArrayLike, dim: int | tuple[int, ...] = 0) -> Tensor:
    """Project on a Euclidean ball: ``v min(1, radius / |v|)``, with the norm along ``dim``.

    Example:
        >>> project_ball(torch.tensor([3.0, 4.0]), 1.0)
        tensor([0.6000, 0.8000])
    """
    v = as_floats_beside(v, "v", radius)
    radius = _parameter(radius, "radius", v)
    norm = torch.linalg.vector_norm(v.double(), dim=dim, keepdim=True)
    return (v * torch.where(norm > radius, ratio(radius, norm), 1.0)).to(v.dtype)


@opaque
def prox_mixed_norm(
    v: ArrayLike,
    threshold: ArrayLike,
    p: float = math.inf,
    tau: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Tensor:
    """The prox of the sum over groups of ``sum(tau * |x|^p)^(1/p)``: Shuman et al., Eq. (3), q = 1.

    Args:
        v: The point.
        threshold: The factor of the norm.
        p: At least 2. For infinity, a group's norm is ``max(tau * |x|)``.
        tau: Positive weights.
        groups: Integer ids that broadcast against ``v``. By default, the last axis is a group.

    Example:
        >>> prox_mixed_norm(torch.tensor([3.0, -2.0, 0.5]), 2.0)
        tensor([ 1.5000, -1.5000,  0.5000])
    """
    v = as_floats_beside(v, "v", threshold, tau, groups)
    require_exponent(p)
    weights = _parameter(1.0 if tau is None else tau, "tau", v)
    checks.require_positive(weights, "tau")
    if groups is not None:
        groups = checks.as_integers(groups, "groups", v.device)
        checks.require_broadcast(groups, "groups", v.shape, "v")
        groups = groups.expand(v.shape)
    factors = _parameter(threshold, "threshold", v) * norm_factors(weights, p)
    return shrink_groups(v.to(factors.dtype), factors, p, Groups(groups)).to(v.dtype)


def require_exponent(p: float) -> None:
    """Raise unless the mixed norm takes this ``p``."""
    if not p >= 2:
        raise ValueError(f"p must be at least 2, or math.inf, not {p!r}")


def norm_factors(tau: Tensor, p: float) -> Tensor:
    """Return the ``c`` for which the weighted norm is the plain one of ``c * x``."""
    factors: Tensor = tau if p == math.inf else tau ** (1 / p)
    return factors


def shrink_groups(v: Tensor, factors: Tensor, p: float, groups: Groups) -> Tensor:
    """The prox of the sum of the groups' p-norms of ``factors * x``, unchecked."""
    if v.numel() == 0:
        return v * factors  # An empty shard must take the same way backwards as the others.
    is_free = factors == 0
    factors = torch.where(is_free, 1.0, factors)
    shrunk = _clip(v, factors, groups) if p == math.inf else _shrink(v, factors, p, groups)
    return shrunk if v.is_cpu and not is_free.any() else torch.where(is_free, v, shrunk)


def _clip(v: Tensor, c: Tensor, groups: Groups) -> Tensor:
    """Clip ``c |v|`` at the level where what is cut off, over ``c²``, sums to 1."""
    heights, weights = c * v.abs(), (c**-2).expand_as(v)

    def level(chosen: Tensor) -> Tensor:
        return (groups.sum(chosen * heights) - 1) / groups.sum(chosen)

    # Michelot's iteration: the level only rises, and stops when no entry falls below it.
    with torch.no_grad():
        chosen, top = weights, groups.max(heights)
        current = level(chosen)
        # Each pass drops an entry from every group that is not finished.
        for passes in range(groups.largest(v) - 1):
            is_above = heights >= groups.spread(current.minimum(top), v)
            chosen, before = chosen * is_above, current
            current = level(chosen)
            if passes >= _UNCHECKED_PASSES and not (current > before).any():
                break
    current = level(weights * (chosen > 0)) if heights.requires_grad else current
    return _clamp(v, groups.spread(current.clamp(min=0), v) / c)


def _shrink(v: Tensor, c: Tensor, p: float, groups: Groups) -> Tensor:
    """Solve ``ρ y / c² + y^(p-1) = |v| / c`` with ``|y|_p = 1``; then ``|x| = ρ y / c``."""
    signs = torch.where(v < 0, -1.0, 1.0).to(v)
    targets, slopes = signs * v / c, c**-2
    tiny, close = torch.finfo(v.dtype).tiny ** 0.25, 10 * torch.finfo(v.dtype).eps

    with torch.no_grad():
        is_active = groups.sum(targets ** (p / (p - 1))) > 1
        active = groups.spread(is_active, v)
    # An inactive group solves a harmless stand-in, which keeps its gradients finite.
    targets = torch.where(active, targets, 2.0)

    def newton(y: Tensor, rho: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the step in ``y`` at this ``rho``, ``-dy/dρ``, and ``y^(p-1)``."""
        linear, power = groups.spread(rho, v) * slopes, y.clamp(min=tiny) ** (p - 2)
        derivative = (linear + (p - 1) * power).clamp(min=tiny)
        return (targets - (linear + power) * y) / derivative, slopes * y / derivative, power * y

    with torch.no_grad():
        at_zero = targets ** (1 / (p - 1))
        # Every y is at most 1, which bounds ρ from below; and at most target / (ρ slope).
        low = groups.max(((targets - 1) / slopes).clamp(min=0))
        high, rho = groups.sum(targets / slopes), low
        for _ in range(_NEWTON_LIMIT):
            y = at_zero.minimum(targets / (groups.spread(rho, v) * slopes).clamp(min=tiny)).clamp(
                max=1
            )
            for _ in range(_NEWTON_LIMIT):
                change, fall, power = newton(y, rho)
                y = y + change
                if p == 2 or (change.abs() <= close).all():
                    break
            _, fall, power = newton(y, rho)
            total = groups.sum(power * y)
            # Newton's method on 1 / |y|_p, which is nearly linear in ρ.
            excess = total ** (1 / p) - 1
            low, high = torch.where(excess > 0, rho, low), torch.where(excess > 0, high, rho)
            proposal = rho + excess * total / groups.sum(power * fall)
            is_done = (excess.abs() <= close) | (high - low <= close * high)
            if (is_done | excess.isnan()).all():
                break
            inside = (low < proposal) & (proposal <= high)
            rho = torch.where(is_done, rho, torch.where(inside, proposal, (low + high) / 2))

    # From the solution, each joint Newton step gets one more derivative right.
    for _ in range(2 if targets.requires_grad else 1):
        change, fall, power = newton(y, rho)
        rise = (groups.sum(power * (y + p * change)) - 1) / (p * groups.sum(power * fall))
        y, rho = y + change - fall * groups.spread(rise, v), rho + rise
    return torch.where(active, signs * groups.spread(rho, v) * y / c, 0.0)
