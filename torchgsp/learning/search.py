"""The most probable parameters under a loss and independent priors, by L-BFGS-B."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # Loads scipy.optimize on first use, which keeps it out of start-up.
import torch
from torch import Tensor

Values = dict[str, Tensor]


class Prior(NamedTuple):
    """A normal prior within bounds, on a parameter or, if ``is_positive``, on its logarithm."""

    centre: float
    deviation: float
    low: float
    high: float
    is_positive: bool = True
    shape: tuple[int, ...] = ()

    def value(self, z: Tensor) -> Tensor:
        """Return the parameter that is ``z`` deviations from the centre."""
        shift = self.deviation * z.view(self.shape)
        return self.centre * shift.exp() if self.is_positive else self.centre + shift

    def bounds(self) -> list[list[float]]:
        """Return the range of each element of ``z``."""
        shifts = (
            math.log(end / self.centre) if self.is_positive else end - self.centre
            for end in (self.low, self.high)
        )
        return [[shift / self.deviation for shift in shifts]] * math.prod(self.shape)


class Optimum(NamedTuple):
    """Parameters, and their loss with the priors' penalty."""

    cost: float
    values: Values


class _OutOfEvaluationsError(Exception):
    pass


@torch.enable_grad()
def minimise(
    loss: Callable[[Values], Tensor], priors: dict[str, Prior], evaluations: int
) -> Optimum:
    """Minimise a negative log-likelihood, from the priors' centres."""
    sizes = [math.prod(prior.shape) for prior in priors.values()]
    trials: list[Optimum] = []

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
        # SciPy's own limit is not applied within a line search.
        if len(trials) == evaluations:
            raise _OutOfEvaluationsError
        z = torch.tensor(point, device="cpu", requires_grad=True)
        parts = zip(priors.items(), z.split(sizes), strict=True)
        values = {name: prior.value(part) for (name, prior), part in parts}
        cost = loss(values).cpu() + z.square().sum() / 2
        trials.append(Optimum(cost.item(), {name: v.detach() for name, v in values.items()}))
        return trials[-1].cost, torch.autograd.grad(cost, z)[0].numpy()

    bounds = [bound for prior in priors.values() for bound in prior.bounds()]
    with contextlib.suppress(_OutOfEvaluationsError):
        scipy.optimize.minimize(
            evaluate, np.zeros(len(bounds)), method="L-BFGS-B", jac=True, bounds=bounds,
            options={"ftol": 2e-4, "gtol": 0.05},
        )  # fmt: skip
    return min(trials, key=lambda trial: trial.cost)
