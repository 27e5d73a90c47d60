"""The commands and their options."""

import argparse
from typing import Any, NoReturn

from torchgsp import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"torchgsp: error: {message} (see {self.prog} --help)\n")


def _columns(text: str) -> list[int | str]:
    return [int(name) if name.isdecimal() else name for name in text.split(",")]


def parser() -> argparse.ArgumentParser:
    """Return the parser of the whole command line."""
    main = _Parser(prog="torchgsp", description="Semi-supervised learning and wavelets on graphs.")
    main.add_argument("--version", action="version", version=f"torchgsp {__version__}")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    text = "give every node a class; writes node,label,confidence"
    classify = _command(commands, "classify", text, ("LABELS", "a table of nodes and classes"))
    classify.add_argument("--tune", action="store_true", help="learn the parameters from LABELS")
    classify.add_argument("--alpha", type=float, help="the strength of the smoothing (19)")
    classify.add_argument("--sigma", type=float, help="the exponent of the degrees (0.25)")
    classify.add_argument("--method", choices=["filter", "poisson"], help="(filter)")

    text = "fill in unknown values; writes the node and its values"
    regress = _command(commands, "regress", text, ("VALUES", "a table of nodes and numbers"))
    regress.add_argument("--harmonic", action="store_true", help="only interpolate; faster")

    text = "transform a signal; writes the node and its coefficients, from coarse to fine"
    wavelets = _command(commands, "wavelets", text, ("SIGNAL", "a table of every node's numbers"))
    wavelets.add_argument("--scales", type=int, metavar="J", help="the number of wavelets (4)")
    wavelets.add_argument("--kernel", default="abspline", help="(abspline)")
    wavelets.add_argument("--laplacian", default="combinatorial", help="or normalized")
    wavelets.add_argument("--order", type=int, help="the polynomials' degree (by tolerance)")

    text = "map the graph to time series; writes walk,step,node,amplitude"
    series = _command(commands, "series", text)
    series.add_argument("--length", type=int, default=1000, help="the steps of a walk (1000)")
    series.add_argument("--walks", type=int, default=1, help="the number of walks (1)")
    series.add_argument("--alpha", type=float, help="(from the graph's diameter)")
    series.add_argument("--seed", type=int, default=0, help="(0)")

    text = "classify scikit-learn's digits; prints the accuracy and the time"
    _add_device(commands.add_parser("demo", help=text, description=text))
    return main


def _add_device(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", help="such as cpu or cuda:1 (a GPU if there is one)")


def _command(
    commands: Any, name: str, text: str, table: tuple[str, str] | None = None
) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(name, help=text, description=text)
    command.add_argument("edges", metavar="EDGES", help="an edge list, or a .mtx or .npz matrix")
    command.add_argument("-o", "--output", default="-", metavar="OUT.csv", help="(standard output)")
    _add_device(command)
    switch = argparse.BooleanOptionalAction
    command.add_argument("--progress", action=switch, help="show a bar (on a terminal)")

    files = command.add_argument_group("reading the files")
    files.add_argument("--directed", action="store_true", help="the rows of EDGES are arrows")
    files.add_argument("--header", action=switch, help="whether EDGES has column names")
    listed = {"type": _columns, "metavar": "A,B"}
    text = "the source, target and perhaps weight of EDGES, by name or from 0"
    files.add_argument("--columns", **listed, help=text)  # type: ignore[arg-type]
    files.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or ,")
    if table is not None:
        command.add_argument("table", metavar=table[0], help=table[1])
        text = f"the columns of {table[0]} to use, the node's first"
        files.add_argument("--use", **listed, help=text)  # type: ignore[arg-type]
        text = f"pass over the nodes of {table[0]} that the graph lacks"
        files.add_argument("--skip-unknown", action="store_true", help=text)
    return command
