"""The processes that hold a graph between them, and their exchanges.

Outside the solvers' inner loops, every collective starts with a roll call of one fixed shape. A
process that has failed answers it too, so the others learn the error instead of waiting for ever;
and processes that are about to exchange different things find that out.
"""

import builtins
import contextlib
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

NOT_FOR_SHARDS = (
    "this needs a whole graph; a sharded one supports ssl_filter, ssl_sweep, classify, "
    "interpolate, the spectral filters, Wavelets, wavelet recovery, dirichlet_energy and the layers"
)
_BAD_INPUT = ValueError, TypeError, NotImplementedError, MemoryError


class ProcessGroup:
    """The processes of ``group``, which communicate through tensors on ``device``.

    Each calls the methods in the same order. The loss is the sum of theirs, so the gradient that
    one holds for a value that all share is only its own part.
    """

    def __init__(self, group: dist.ProcessGroup | None, device: torch.device) -> None:
        self._members, self.device = group, device
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self._is_in_call = False
        self._known_to_all: BaseException | None = None

    def add_up_(self, values: Tensor) -> Tensor:
        """Sum in place, without a roll call."""
        dist.all_reduce(values, group=self._members)
        return values

    def start_exchange(
        self, rows: Tensor, out: Tensor, sent: list[int], received: list[int]
    ) -> dist.Work:
        """Start to send that many rows to each process, without a roll call."""
        work = dist.all_to_all_single(out, rows, received, sent, self._members, async_op=True)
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
        """Return all processes' rows."""
        sent = [len(rows)] * self.size
        return self.exchange(torch.cat([rows] * self.size), sent, self.counts_from_each(sent))

    def _reduce(self, values: Tensor, operation: Any) -> Tensor:
        reduced = values.to(self.device, copy=True, memory_format=torch.contiguous_format)
        dist.all_reduce(reduced, operation, self._members)
        return reduced.to(values.device)

    def sum(self, values: Tensor) -> Tensor:
        """Add up the processes' tensors, differentiably."""
        total: Tensor = _Sum.apply(values, self)
        return total

    def max(self, values: Tensor) -> Tensor:
        """Return the largest of the processes' tensors, element by element."""
        self.agree("a maximum of", *_kind(values.detach(), 0))
        # A maximum between processes may drop a NaN.
        kept = values.detach().nan_to_num(math.inf, math.inf, -math.inf)
        return self._reduce(kept, dist.ReduceOp.MAX)

    def any(self, flags: Tensor | bool) -> bool:
        """Tell whether any element in any process is true."""
        return self._roll_call(
            "a decision", bool(flags.any() if isinstance(flags, Tensor) else flags)
        )

    def agree(self, *facts: object) -> None:
        """Raise unless all processes give the same facts."""
        self._roll_call(" ".join(map(str, facts)))

    def parameter(self, value: Tensor, name: str) -> Tensor:
        """Take in a value that all processes give alike, so that each gets its whole gradient."""
        flat = value.detach().double().flatten()
        checksum = flat @ torch.linspace(1, 2, len(flat)).to(flat)
        self.agree(name, "=" if value.numel() == 1 else "with checksum", f"{checksum:.9g}")
        if not value.requires_grad or _is_reduced_by_ddp():
            return value
        # Autograd has a thread for each device, and only one may call collectives.
        whole: Tensor = _WholeGradient.apply(value.to(self.device), self)
        return whole

    def argument(self, value: Tensor) -> Tensor:
        """Hand out a shared value, to a function whose result comes back as a parameter."""
        if not value.requires_grad or _is_reduced_by_ddp():
            return value
        mean: Tensor = _Total.apply(value / self.size, self)
        return mean

    @contextlib.contextmanager
    def call(self, name: str, arguments: Sequence[object]) -> Iterator[None]:
        """Within this block, all make the same call, and bad input to one process raises in all."""
        if self._is_in_call:
            yield
            return
        self._is_in_call = True
        try:
            settings = [each for each in arguments if isinstance(each, int | float | str)]
            learned = sum(isinstance(each, Tensor) and each.requires_grad for each in arguments)
            self.agree(name, *settings, f"with {learned} gradients")
            yield
            self.agree("the end of the call")
        except _BAD_INPUT as error:
            if error is not self._known_to_all:
                self._roll_call("", error=error)
            raise
        finally:
            self._is_in_call, self._known_to_all = False, None

    def require_call(self) -> None:
        """Refuse the functions that know nothing of shards."""
        if not self._is_in_call:
            raise NotImplementedError(NOT_FOR_SHARDS)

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
        ctx: Any, rows: Tensor, group: ProcessGroup, sent: list[int], received: list[int]
    ) -> Tensor:
        ctx.group, ctx.back = group, (received, sent)
        out = rows.new_empty(sum(received), *rows.shape[1:])
        group.start_exchange(rows.contiguous(), out, sent, received).wait()
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.group.exchange(grad, *ctx.back), None, None, None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: ProcessGroup) -> Tensor:
        ctx.group = group
        group.agree("a sum of", *_kind(values, 0))
        return group._reduce(values, dist.ReduceOp.SUM)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.group.sum(grad), None


class _Total(_Sum):
    """A sum whose gradient arrives whole. It and :class:`_WholeGradient` are adjoint."""

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _WholeGradient.apply(grad, ctx.group), None


class _WholeGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: ProcessGroup) -> Tensor:
        ctx.group = group
        return values.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Total.apply(grad, ctx.group), None
