import cvxpy as cp
import pytest
import torch
from graphs import close, variable
from oracles import solve_convex

import torchgsp as tg
from torchgsp.recovery import LinearOperator, constrained, fista, ista, prox_l1


@pytest.mark.parametrize("solver", [ista, fista])
def test_lasso_matches_cvxpy_in_each_column(device, solver):
    matrix, sizes = torch.randn(15, 30).double(), torch.tensor([1, 1e-8, 0]).double()
    b, x = torch.randn(15).double(), cp.Variable(30)
    solve_convex(cp.sum_squares(matrix.numpy() @ x - b.numpy()) / 2 + 2 * cp.norm1(x))
    lam = 2 * sizes.to(device)
    result = solver(matrix, (b[:, None] * sizes).to(device), lambda v, step: prox_l1(v, lam * step))
    close(result.x[:, :2].cpu() / sizes[:2], torch.tensor(x.value)[:, None].expand(-1, 2), 1e-5)
    assert not result.x[:, 2].any()
    assert result.info.optimality.shape == (3,)
    assert result.info.optimality.max() <= 1e-9


def test_any_operator_and_prox_and_the_gain_from_momentum(device):
    b = torch.randn(20).double().to(device)
    cumulative = LinearOperator(lambda x: x.cumsum(0), lambda y: y.flip(0).cumsum(0).flip(0))
    slow, fast = (
        solver(cumulative, b, lambda v, _: v.clamp(min=0), tol=1e-7) for solver in (ista, fista)
    )
    x = cp.Variable(20)
    solve_convex(cp.sum_squares(cp.cumsum(x) - b.cpu().numpy()), x >= 0)
    close(fast.x, x.value, 1e-3)
    assert fast.info.iterations < slow.info.iterations / 4


def test_constrained_matches_cvxpy(device):
    matrix, b, eps = torch.randn(6, 12).double(), torch.randn(6, 3).double(), [0.0, 0.5, 1e3]
    result = constrained(matrix, b.to(device), prox_l1, eps)
    for k, x in enumerate(cp.Variable(12) for _ in eps):
        solve_convex(cp.norm1(x), cp.norm(matrix.numpy() @ x - b[:, k].numpy()) <= eps[k] ** 0.5)
        close(result.x[:, k], x.value, 1e-5)


@pytest.mark.parametrize("solver", [ista, fista, constrained])
@pytest.mark.parametrize("steps", [None, 6])
def test_gradients(device, solver, steps):
    matrix = torch.eye(4, 6) + 0.2 * torch.randn(4, 6)  # Well conditioned, so ISTA is quick.
    values = matrix, torch.randn(4, 2), torch.rand(6, 1) + 0.5, 0.2

    def function(matrix, b, tau, level):
        operator = LinearOperator(matrix.matmul, matrix.T.matmul, None if steps is None else 5.0)
        options = {"eps": level} if solver is constrained else {}
        return solver(
            operator, b, lambda v, t: prox_l1(v, level * t, tau), tol=1e-11, steps=steps, **options
        ).x

    assert torch.autograd.gradcheck(function, [variable(v, device) for v in values], fast_mode=True)


def test_errors():
    matrix, b = torch.randn(9, 9), torch.randn(9, requires_grad=True)
    with pytest.raises(tg.ConvergenceError, match=r"residual is .* after 3 iterations.*max_iter"):
        fista(matrix, b, prox_l1, max_iter=3)
    with pytest.raises(tg.ConvergenceError, match="adjoint and norm"):
        fista(LinearOperator(matrix.matmul, matrix.T.matmul, norm=0.1), b, prox_l1)
    with pytest.raises(ValueError, match=r"a matrix must be \(m, n\)"):
        fista(matrix, b[:3], prox_l1)
    (gradient,) = torch.autograd.grad(fista(matrix, b, prox_l1).x.sum(), b, create_graph=True)
    with pytest.raises(NotImplementedError, match="one derivative"):
        gradient.sum().backward()
