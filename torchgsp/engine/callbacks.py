"""Calling a user's response from inside a function whose transforms were peeled off.

A response may close over transformed tensors, which only the caller's context can use. So the
function is stopped where it calls the response, the gains are computed outside, and it is run again
with them as further arguments. The chain rule then holds to any order.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from inspect import BoundArguments
from typing import Any

import torch
from torch import Tensor

from torchgsp.engine.leaves import map_leaves
from torchgsp.engine.transforms import call_peeled

_Answer = tuple[Tensor, Tensor]
"""Some points, and a response's values there."""


class _Unanswered(BaseException):  # Not an error, so no handler of errors may catch it.
    def __init__(self, response: Callable[[Tensor], Any], points: Tensor) -> None:
        self.response, self.points = response, points


def call_with_responses(
    function: Callable[..., Any], bound: BoundArguments, signals: Collection[str], name: str
) -> Any:
    """Like :func:`call_peeled`, where the argument ``name`` is a response or a bank."""
    arguments, answers = dict(bound.arguments), list[_Answer]()
    given = arguments.pop(name)
    responses = list(given) if isinstance(given, torch.nn.ModuleList) else given
    columns = {key: arguments[key] for key in signals if isinstance(arguments.get(key), Tensor)}
    # The points do not depend on the signals, and must not be batched along with them.
    blank = {k: torch.zeros(x.shape, dtype=x.dtype, device=x.device) for k, x in columns.items()}

    def run(arguments: dict[str, Any], answers: Sequence[_Answer]) -> Any:
        look_up = partial(_look_up, iter(answers))
        tables = map_leaves(lambda f: partial(look_up, f) if callable(f) else f, responses)
        call = BoundArguments(bound.signature, arguments | {name: tables})
        return function(*call.args, **call.kwargs)

    def next_points(longest: Tensor, *problem: Any) -> Tensor:
        """Members of a ``vmap`` may ask for fewer points than others, or for none."""
        try:
            run(*problem)
        except _Unanswered as question:
            if len(question.points) > len(longest):
                raise
            return torch.cat([question.points, longest[len(question.points) :]])
        return longest

    question: _Unanswered | None = None
    while True:
        try:
            if question is None:
                return call_peeled(run, (arguments, answers), {}, columns.values())
            ask = partial(next_points, question.points)
            points = call_peeled(ask, (arguments | blank, answers), {})
        except _Unanswered as asked:
            question = asked
        else:
            answers.append((points, question.response(points.clone())))
            question = None


def _look_up(answers: Any, response: Callable[[Tensor], Any], points: Tensor) -> Any:
    answer = next(answers, None)
    if answer is None:
        raise _Unanswered(response, points)
    asked, gains = answer
    if len(asked) < len(points) or not asked[: len(points)].allclose(points):
        raise RuntimeError("a response was needed at other points when a call was repeated")
    return gains[: len(points)] if len(asked) > len(points) else gains
