import math
import warnings

import cvxpy as cp
import numpy as np
import pytest
import torch
from graphs import check_derivatives, close, variable
from oracles import mixed_norm

from torchgsp.recovery import project_ball, prox_l1, prox_mixed_norm

EXPONENTS = [2, 2.5, 3, 30, math.inf]


@pytest.mark.parametrize("p", EXPONENTS)
@pytest.mark.parametrize("by_ids", [False, True])
def test_mixed_norm_matches_cvxpy(device, p, by_ids):
    v, tau = torch.randn(12, 4).double() * torch.rand(12, 1) * 2, torch.rand(12, 4).double() + 0.2
    v[0], v[1, :2] = 0, 0
    ids = torch.randint(9, (12, 4)) * 7 if by_ids else torch.arange(12)[:, None].expand(-1, 4)
    x = cp.Variable((12, 4))
    objective = cp.sum_squares(x - v.numpy()) / 2 + 0.9 * mixed_norm(x, p, tau, ids)
    with warnings.catch_warnings(action="ignore"):
        cp.Problem(cp.Minimize(objective)).solve("SCS", eps=1e-10, max_iters=5000)
    ours = prox_mixed_norm(v.to(device), 0.9, p, tau, ids.to(device) if by_ids else None)
    close(ours, x.value, 1e-5)
    close(prox_mixed_norm(v.float().to(device), 0.9, p, tau, ids.to(device)), ours, 1e-5)


@pytest.mark.parametrize("p", [*EXPONENTS, 500])
@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_mixed_norm_meets_its_optimality_condition(device, p, size):
    v = (torch.randn(2000, 5) * 10 ** (6 * torch.rand(2000, 5) - 4)).double().to(device)
    c = (10 ** (2 * torch.rand(2000, 5) - 1)).double().to(device) ** (1 if p == math.inf else 1 / p)
    x = prox_mixed_norm(v * size, size, p, c if p == math.inf else c**p) / size
    # v - x lies in the dual ball, and is aligned with x.
    assert ((v - x) / c).norm(1 / (1 - 1 / p), dim=1).max() < 1 + 1e-9
    top = (c * x).abs().amax(1).clamp(min=1e-300)
    close(((v - x) * x).sum(1), top * (c * x / top[:, None]).norm(p, dim=1), 1e-8)


def test_soft_threshold_and_ball(device):
    v = torch.tensor([[3.0, -0.5], [-4.0, 0.0]], device=device)
    close(prox_l1(v, [1.0, 0.1], tau=[[2.0], [1.0]]), [[1, -0.3], [-3, 0]], 1e-7)
    close(project_ball(v, [2.5, 1.0]), [[1.5, -0.5], [-2, 0]], 1e-7)
    assert torch.equal(prox_mixed_norm(v, 0.0, 3), v)
    assert prox_mixed_norm(v.half(), 1.0).dtype == torch.half


OPERATORS = [
    prox_l1,
    lambda v, threshold, tau: project_ball(v * tau, threshold, dim=1),
    *(lambda v, threshold, tau, p=p: prox_mixed_norm(v, threshold, p, tau) for p in EXPONENTS),
]


@pytest.mark.parametrize("operator", OPERATORS)
def test_derivatives(device, operator):
    v = torch.randn(5, 3) * torch.tensor([0.01, 0.1, 1, 2, 5])[:, None]
    check_derivatives(operator, [variable(x, device) for x in (v, 0.7, torch.rand(3) + 0.5)])


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_are_finite_at_zero(device, operator, dtype):
    values = [[0.0, 0, 0], [0, 3, 0], [0, 0, 0]], [[1.0], [1], [0]], [1.0, 1, 1]
    inputs = [variable(value, device) for value in values]
    gradients = torch.autograd.grad(operator(inputs[0].to(dtype), *inputs[1:]).sum(), inputs)
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: prox_l1(v, -1), "threshold is -1"),
        (lambda v: prox_l1(v, 1, np.ones(4)), "tau must be one number or broadcast"),
        (lambda v: prox_mixed_norm(v, 1, 1.5), "p must be at least 2"),
        (lambda v: prox_mixed_norm(v, 1, 2, [1, 0, 1]), r"tau\[1\] is 0"),
        (lambda v: project_ball(v, np.nan), "radius is nan"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(2, 3))
