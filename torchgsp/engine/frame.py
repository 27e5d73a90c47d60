"""Moving signals into and out of the shape that the kernels work on."""

import torch
from torch import Tensor

from torchgsp.engine.layout import ROW_MULTIPLE, Layout
from torchgsp.engine.memory import allocate


class Frame:
    """The shape of a *block*: ``columns`` signals in a layout's row order, padded with zeros."""

    def __init__(self, layout: Layout, columns: int, width: int) -> None:
        self.layout = layout
        self.columns = columns
        self.width = width
        self.shape = (layout.num_rows, width)
        self.device = layout.row_ptr.device
        # A CPU vectorises along the last axis only, so narrow blocks are viewed `fold` rows wide.
        wide_enough = 1 << max(0, (128 // width).bit_length() - 1)
        self.fold = min(ROW_MULTIPLE, wide_enough) if layout.row_ptr.is_cpu else 1

    def empty(self, dtype: torch.dtype, *leading: int) -> Tensor:
        """Return an uninitialised block, or a stack of them."""
        return allocate((*leading, *self.shape), dtype, self.device)

    def copy(self, block: Tensor, dtype: torch.dtype) -> Tensor:
        """Return a new block with the same values."""
        return self.empty(dtype).copy_(block)

    def convert(self, block: Tensor, dtype: torch.dtype) -> Tensor:
        """Like :meth:`copy`, but return the block itself if it has that dtype."""
        return block if block.dtype == dtype else self.copy(block, dtype)

    def load(self, signal: Tensor, dtype: torch.dtype) -> Tensor:
        """Return ``(N, columns)`` values, or ``(N, 1)`` repeated, as a new block."""
        num_nodes = self.layout.num_nodes
        block = self.empty(dtype)
        (block if self.width > self.columns else block[num_nodes:]).zero_()
        _copy_rows(signal, self.layout.order, block[:num_nodes, : self.columns])
        return block

    def unload(self, block: Tensor, out: Tensor) -> None:
        """Write a block's values to ``(N, columns)``, in the nodes' own order."""
        _copy_rows(block[: self.layout.num_nodes, : self.columns], self.layout.rank, out)

    def repeated(self, times: int) -> "Frame":
        """Return the frame in which each column has become ``times`` adjacent ones."""
        return Frame(self.layout, self.columns * times, self.width * times)

    def pad_columns(self, values: Tensor) -> Tensor:
        """Extend one value a column to the block's width."""
        return torch.nn.functional.pad(values, (0, self.width - self.columns))

    def folded(self, block: Tensor) -> Tensor:
        """View a block with ``fold`` of its rows in each row."""
        return block.view(-1, self.fold * self.width)

    def spread(self, per_column: Tensor) -> Tensor:
        """Repeat one value a column to match a folded row."""
        if self.width == 1 or self.fold == 1:
            return per_column
        return per_column.expand(self.fold, self.width).reshape(-1)

    def column_sums(self, folded: Tensor) -> Tensor:
        """Add up folded rows into one value a column."""
        return folded.sum(0).view(self.fold, self.width).sum(0)

    def largest(self, block: Tensor) -> Tensor:
        """Return the largest magnitude in each column."""
        wide = self.folded(block)
        return wide.amax(0).maximum(-wide.amin(0)).view(self.fold, self.width).amax(0)


def _copy_rows(source: Tensor, rows: Tensor | None, out: Tensor) -> None:
    if rows is None:
        out.copy_(source)
    elif source.shape[1:] == (1,):
        # A CPU copies the rows of a matrix one call at a time, even rows of one element.
        out.copy_(source[:, 0].index_select(0, rows).unsqueeze_(1))
    elif source.dtype == out.dtype and out.is_contiguous():
        torch.index_select(source, 0, rows, out=out)
    else:
        selected = allocate(source.shape, source.dtype, source.device)
        out.copy_(torch.index_select(source, 0, rows, out=selected))
