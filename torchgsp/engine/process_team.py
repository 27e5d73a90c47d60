"""A team on ``torch.distributed``.

Outside the solvers' inner loops, every collective starts with a roll call of one fixed shape. A
process that has failed answers it too, so the others learn the error instead of waiting for ever;
and processes that are about to exchange different things find that out.
"""

import builtins
import contextlib
import math
import zlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from torchgsp.engine.team import Team

_BAD_INPUT = ValueError, TypeError, NotImplementedError, MemoryError


class ProcessTeam(Team):
    """The processes of ``group``, which communicate through tensors on ``device``."""

    is_distributed = True

    def __init__(self, group: dist.ProcessGroup | None, device: torch.device) -> None:
        self._group, self.device = group, device
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self.is_together = False
        self._known_to_all: BaseException | None = None

    def add_up_(self, values: Tensor) -> Tensor:
        """Sum in place, without a roll call."""
        dist.all_reduce(values, group=self._group)
        return values

    def start_exchange(
        self, rows: Tensor, out: Tensor, sent: list[int], received: list[int]
    ) -> dist.Work:
        """Start to send that many rows to each process, without a roll call."""
        work = dist.all_to_all_single(out, rows, received, sent, self._group, async_op=True)
        assert isinstance(work, dist.Work)
        return work

    def exchange(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Send that many rows to each process, and return those that arrive, differentiably."""
        self.agree("rows of", *_kind(rows, 1))
        arrived: Tensor = _Exchange.apply(rows, self, sent, received)
        return arrived

    def counts_from_each(self, sent: list[int]) -> list[int]:
        """Return how many rows each process is going to send here."""
        ones = [1] * self.size
        return self.exchange(torch.tensor(sent, device=self.device), ones, ones).tolist()

    def concatenate(self, rows: Tensor) -> Tensor:
        sent = [len(rows)] * self.size
        return self.exchange(torch.cat([rows] * self.size), sent, self.counts_from_each(sent))

    def _reduce(self, values: Tensor, operation: Any) -> Tensor:
        reduced = values.to(self.device, copy=True, memory_format=torch.contiguous_format)
        dist.all_reduce(reduced, operation, self._group)
        return reduced.to(values.device)

    def sum(self, values: Tensor) -> Tensor:
        total: Tensor = _Sum.apply(values, self)
        return total

    def max(self, values: Tensor) -> Tensor:
        self.agree("a maximum of", *_kind(values.detach(), 0))
        # A maximum between processes may drop a NaN.
        kept = values.detach().nan_to_num(math.inf, math.inf, -math.inf)
        return self._reduce(kept, dist.ReduceOp.MAX)

    def any(self, flags: Tensor | bool) -> bool:
        return self._roll_call("a decision", super().any(flags))

    def agree(self, *facts: object) -> None:
        self._roll_call(" ".join(map(str, facts)))

    def parameter(self, value: Tensor, name: str) -> Tensor:
        flat = value.detach().double().flatten()
        checksum = flat @ torch.linspace(1, 2, len(flat)).to(flat)
        self.agree(name, "=" if value.numel() == 1 else "with checksum", f"{checksum:.9g}")
        if not value.requires_grad or _is_reduced_by_ddp():
            return value
        # Autograd has a thread for each device, and only one may call collectives.
        whole: Tensor = _WholeGradient.apply(value.to(self.device), self)
        return whole

    def argument(self, value: Tensor) -> Tensor:
        if not value.requires_grad or _is_reduced_by_ddp():
            return value
        mean: Tensor = _Total.apply(value / self.size, self)
        return mean

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        if self.is_together:
            yield
            return
        self.is_together = True
        try:
            yield
            self.agree("the end of the call")
        except _BAD_INPUT as error:
            if error is not self._known_to_all:
                self._roll_call("", error=error)
            raise
        finally:
            self.is_together, self._known_to_all = False, None

    def _roll_call(self, subject: str, flag: bool = False, error: Exception | None = None) -> bool:
        code = zlib.crc32(subject.encode())
        answers = torch.tensor([error is not None, code, -code, flag], device=self.device)
        has_failed, highest, lowest, is_any = self._reduce(answers, dist.ReduceOp.MAX).tolist()
        if not has_failed and highest == -lowest:
            return bool(is_any)

        kind = next((each.__name__ for each in _BAD_INPUT if isinstance(error, each)), "")
        texts = self._texts(f"{kind}:{error or subject}")
        if error is not None:
            return False
        kinds, messages = zip(*(text.split(":", 1) for text in texts), strict=True)
        if has_failed:
            rank = next(k for k, kind in enumerate(kinds) if kind)
            self._known_to_all = getattr(builtins, kinds[rank])(f"on rank {rank}: {messages[rank]}")
        else:
            rank = next(k for k, message in enumerate(messages) if message != messages[0])
            self._known_to_all = ValueError(
                f"all ranks must make the same calls with the same parameters, but rank 0 has "
                f"{messages[0]}, and rank {rank} {messages[rank]}"
            )
        assert self._known_to_all is not None
        raise self._known_to_all

    def _texts(self, own: str, length: int = 1000) -> list[str]:
        table = torch.zeros(self.size, length, dtype=torch.uint8, device=self.device)
        table[self.rank] = torch.tensor(list(own.encode()[:length].ljust(length)))
        return [bytes(row).decode(errors="ignore").strip() for row in self.add_up_(table).tolist()]


def _kind(tensor: Tensor, first_axis: int) -> tuple[object, ...]:
    return (
        tensor.dtype,
        tuple(tensor.shape[first_axis:]),
        *["with a gradient"] * tensor.requires_grad,
    )


def _is_reduced_by_ddp() -> bool:
    """Within such a model, gradients stay partial, as those of its other layers do."""
    return DistributedDataParallel._get_active_ddp_module() is not None


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, team: ProcessTeam, sent: list[int], received: list[int]
    ) -> Tensor:
        ctx.team, ctx.back = team, (received, sent)
        out = rows.new_empty(sum(received), *rows.shape[1:])
        team.start_exchange(rows.contiguous(), out, sent, received).wait()
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.team.exchange(grad, *ctx.back), None, None, None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, team: ProcessTeam) -> Tensor:
        ctx.team = team
        team.agree("a sum of", *_kind(values, 0))
        return team._reduce(values, dist.ReduceOp.SUM)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.team.sum(grad), None


class _Total(_Sum):
    """A sum whose gradient arrives whole. It and :class:`_WholeGradient` are adjoint."""

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _WholeGradient.apply(grad, ctx.team), None


class _WholeGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, team: ProcessTeam) -> Tensor:
        ctx.team = team
        return values.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Total.apply(grad, ctx.team), None
