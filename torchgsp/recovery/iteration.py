"""The iterations that the solvers share. On a GPU they run on without reading any result."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchgsp.monitor import leading
from torchgsp.recovery.problems import Info, Limits, Problems, is_due, is_finished, ratio

State = tuple[Tensor, ...]
Advance = Callable[[State], State]


def iterate(
    advance: Advance, start: State, size: Tensor, problems: Problems, limits: Limits, momentum: bool
) -> tuple[State, Info]:
    """Apply ``advance`` until it moves each problem by ``tol * size`` at most."""
    # Where the data is zero a prox may still pull x away, and the measure is then absolute.
    size = torch.where(size > 0, size, 1.0).detach()
    with leading("proximal iteration"):
        if limits.steps is not None:
            return _unroll(advance, start, size, problems, limits.steps, momentum)
        with torch.no_grad():
            return _converge(advance, start, size, problems, limits, momentum)


def dot(problems: Problems, first: State, second: State) -> Tensor:
    """Return each problem's dot product, over all parts of two states."""
    total, *others = map(problems.dot, first, second)
    return sum(others, total)


def _difference(first: State, second: State) -> State:
    return tuple(map(torch.sub, first, second))


def _unroll(
    advance: Advance, state: State, size: Tensor, problems: Problems, steps: int, momentum: bool
) -> tuple[State, Info]:
    """Nesterov's momentum. A restart would make the result jump as the inputs vary."""
    ahead = state
    for step in range(steps - 1):
        before, state = state, advance(ahead)
        reach = 1 + momentum * step / (step + 3)
        ahead = tuple(old.lerp(new, reach) for old, new in zip(before, state, strict=True))
    state = advance(ahead)
    with torch.no_grad():
        change = _difference(state, ahead)
        return state, Info(steps, dot(problems, change, change).sqrt() / size)


def _converge(
    advance: Advance, state: State, size: Tensor, problems: Problems, limits: Limits, momentum: bool
) -> tuple[State, Info]:
    """Nesterov's momentum, which is dropped whenever it points uphill."""
    ahead, target, iterations = state, (limits.tol * size).square(), 0
    while True:
        before, state, iterations = state, advance(ahead), iterations + 1
        change = _difference(state, ahead)
        squares = dot(problems, change, change)
        moves = squares > target
        if is_due(iterations, limits, size.device):
            optimality = (squares.sqrt() / size).double()
            # Rounding must not put a problem that has stopped above the tolerance.
            optimality = optimality.where(moves, optimality.clamp(max=limits.tol))
            if is_finished(optimality, iterations, limits):
                return state, Info(iterations, optimality.to(size.dtype))
        following = state
        if momentum:
            travel, inertia = _difference(state, before), (iterations - 1) / (iterations + 2)
            is_downhill = dot(problems, change, travel) > 0
            following = tuple(
                new.addcmul(way, problems.spread(is_downhill, way), value=inertia)
                for new, way in zip(state, travel, strict=True)
            )
        # A finished problem repeats its last step, so its result does not depend on the others.
        ahead = tuple(
            torch.where(problems.spread(moves, new), new, old)
            for new, old in zip(following, ahead, strict=True)
        )


@leading("conjugate gradient")
def conjugate_gradient(
    product: Callable[[Tensor], Tensor], b: Tensor, problems: Problems, limits: Limits
) -> Tensor:
    """Solve ``product(x) = b`` for a positive semidefinite map."""
    x, residual, direction = torch.zeros_like(b), b, b
    squares = first = problems.dot(b, b)
    iterations = 0
    while True:
        optimality = ratio(squares, first).sqrt().double()
        if is_due(iterations, limits, b.device) and is_finished(optimality, iterations, limits):
            return x
        direction = direction * problems.spread(optimality > limits.tol, b)
        image = product(direction)
        length = problems.spread(ratio(squares, problems.dot(direction, image)), b)
        x, residual = x.addcmul(direction, length), residual.addcmul(image, length, value=-1)
        before, squares = squares, problems.dot(residual, residual)
        direction = residual.addcmul(direction, problems.spread(ratio(squares, before), b))
        iterations += 1
