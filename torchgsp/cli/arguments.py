"""The commands and their options."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from torchgsp import __version__

_SWITCH = argparse.BooleanOptionalAction
_FILE_OPTIONS = ("columns", "header", "separator", "encoding", "format", "member")


def _flags(prefix: str, columns: str) -> dict[str, str]:
    """Return the flag of each option for reading a file."""
    return {option: prefix + option for option in _FILE_OPTIONS} | {"columns": columns}


EDGE_FLAGS, TABLE_FLAGS = _flags("", "columns"), _flags("table-", "use")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"torchgsp: error: {message} (see {self.prog} --help)\n")


def _columns(text: str) -> list[int | str]:
    return [int(name) if re.fullmatch(r"-?\d+", name) else name for name in text.split(",")]


def _separator(text: str) -> str:
    return {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Return the options, or exit with status 2."""
    main = _parser()
    options, rest = main.parse_known_args(arguments)
    if "table" in options and options.table is None:
        # argparse gives up on an optional file if an option comes before it.
        if rest and not rest[0].startswith("-"):
            options.table = rest.pop(0)
        elif options.use is None and not rest:
            main.error("give a table of nodes after EDGES, or name an attribute of theirs in --use")
    if rest:
        main.error(f"unrecognized arguments: {' '.join(rest)}")
    return options


def _parser() -> argparse.ArgumentParser:
    main = _Parser(prog="torchgsp", description="Semi-supervised learning and wavelets on graphs.")
    main.add_argument("--version", action="version", version=f"torchgsp {__version__}")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    text = "give every node a class; writes node,label,confidence"
    classify = _command(commands, "classify", text, ("LABELS", "a table of nodes and classes"))
    classify.add_argument("--tune", action="store_true", help="learn the parameters from LABELS")
    classify.add_argument("--alpha", type=float, help="the strength of the smoothing (19)")
    classify.add_argument("--sigma", type=float, help="the exponent of the degrees (0.25)")
    classify.add_argument("--method", choices=["filter", "poisson"], help="(filter)")
    text = "whether classes such as red and Red are one"
    classify.add_argument("--merge-classes", action=_SWITCH, help=text)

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
    command.add_argument("edges", metavar="EDGES", help="the graph: a table, GraphML, .mtx, ...")
    text = "CSV, or Parquet if it ends in .parquet (standard output)"
    command.add_argument("-o", "--output", default="-", metavar="OUT.csv", help=text)
    _add_device(command)
    command.add_argument("--progress", action=_SWITCH, help="show a bar (on a terminal)")
    text = "the decimal mark of every file, . or ,"
    command.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=text)

    group = _add_file(command, "EDGES", EDGE_FLAGS, "the source, target and perhaps weight")
    group.add_argument("--directed", action="store_true", help="its rows are arrows")
    if table is not None:
        text = f"{table[1]}; without it, --use names attributes of the nodes in EDGES"
        command.add_argument("table", nargs="?", metavar=table[0], help=text)
        group = _add_file(command, table[0], TABLE_FLAGS, "the node's column, then those to use")
        text = "pass over the nodes that the graph lacks"
        group.add_argument("--skip-unknown", action="store_true", help=text)
    return command


def _add_file(command: argparse.ArgumentParser, name: str, flags: dict[str, str], use: str) -> Any:
    """Add the options for reading one file, and return their group."""
    inherits = flags["encoding"] != "encoding"
    options: dict[str, dict[str, Any]] = {
        "columns": {"type": _columns, "metavar": "A,B", "help": f"{use}: by name, or from 0"},
        "header": {"action": _SWITCH, "help": "whether it has column names"},
        "separator": {"type": _separator, "metavar": "MARK", "help": "such as , or tab or space"},
        "encoding": {"metavar": "NAME", "help": "(--encoding)" if inherits else "(utf-8)"},
        "format": {"metavar": "NAME", "help": "such as csv or adjacency (by its content)"},
        "member": {"metavar": "NAME", "help": "the file, sheet or array in it"},
    }
    group = command.add_argument_group(f"reading {name}")
    for option, flag in flags.items():
        group.add_argument(f"--{flag}", **options[option])
    return group
