"""The commands and their options."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from torchgsp import __version__

_SWITCH = argparse.BooleanOptionalAction
FILE_OPTIONS = ("columns", "header", "separator", "encoding", "format", "member")


def _flags(prefix: str, columns: str) -> dict[str, str]:
    """Return the flag of each option for reading a file."""
    return {option: prefix + option for option in FILE_OPTIONS} | {"columns": columns}


EDGE_FLAGS, TABLE_FLAGS = _flags("", "columns"), _flags("table-", "use")
FEATURE_FLAGS = _flags("feature-", "feature-columns") | {"id_column": "feature-id"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"torchgsp: error: {message} (see {self.prog} --help)\n")


def _column(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def _columns(text: str) -> list[int | str]:
    return list(map(_column, text.split(",")))


def _separator(text: str) -> str:
    return {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Return the options, or exit with status 2."""
    main = _parser()
    options, rest = main.parse_known_args(arguments)
    if "edges" in options:
        # argparse gives up on an optional file if an option comes before it.
        paths = [path for path in (options.edges, options.table) if path is not None]
        while rest and not rest[0].startswith("-") and len(paths) < 1 + ("use" in options):
            paths.append(rest.pop(0))
        if not rest and (missing := _assign(options, paths)):
            main.error(missing)
    if rest:
        main.error(f"unrecognized arguments: {' '.join(rest)}")
    return options


def _assign(options: argparse.Namespace, paths: list[str]) -> str | None:
    """Set ``edges`` and ``table``, or say what is wrong."""
    command, has_table = options.command, "use" in options
    needs_no_edges = options.features is not None or command == "impute"
    if len(paths) == 1 and has_table and needs_no_edges:
        options.edges, options.table = None, paths[0]
    else:
        options.edges, options.table, *_ = *paths, None, None
    if command == "impute" and options.table is None:
        return "give a table of readings"
    if options.edges is None and not needs_no_edges:
        return "give the graph as EDGES, or --features to build one from"
    if options.edges is not None and options.features is not None and command != "classify":
        return "give either EDGES or --features"
    if has_table and options.table is None and options.use is None and command != "suggest":
        return "give a table of nodes too, or name a column or attribute of theirs in --use"
    return None


def _parser() -> argparse.ArgumentParser:
    main = _Parser(prog="torchgsp", description="Semi-supervised learning and wavelets on graphs.")
    main.add_argument("--version", action="version", version=f"torchgsp {__version__}")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    text = "give every node a class; writes node,label,confidence,given,suspect,suspicion"
    classify = _command(commands, "classify", text, labels := ("LABELS", "nodes and classes"))
    text = "choose the parameters from LABELS (unless one of them is given)"
    classify.add_argument("--tune", action=_SWITCH, help=text)
    classify.add_argument("--alpha", type=float, help="the strength of the smoothing (19)")
    classify.add_argument("--sigma", type=float, help="the exponent of the degrees (0.25)")
    classify.add_argument("--method", choices=["filter", "poisson"], help="(filter)")

    text = "choose the nodes to label next; writes node,label, for you to fill in"
    suggest = _command(commands, "suggest", text, labels)
    suggest.add_argument("-n", "--count", type=int, default=10, help="the number of nodes (10)")
    suggest.add_argument("--seed", type=int, default=0, help="(0)")
    for command in classify, suggest:
        text = "whether classes such as red and Red are one"
        command.add_argument("--merge-classes", action=_SWITCH, help=text)

    text = "fill in unknown values; writes the node and its values"
    regress = _command(commands, "regress", text, ("VALUES", "nodes and numbers"))
    regress.add_argument("--harmonic", action="store_true", help="only interpolate; faster")

    text = "fill the gaps in stations' readings over time; writes the same table, with marks"
    impute = _command(commands, "impute", text, ("READINGS", "stations, times and readings"))
    layouts = ["time-in-rows", "time-in-columns", "long"]
    impute.add_argument("--layout", choices=layouts, help="that of READINGS (by its content)")
    impute.add_argument("--day-first", action=_SWITCH, help="whether 01/02/2024 is in February")
    impute.add_argument("--denoise", action="store_true", help="remove the readings' noise too")
    impute.add_argument("--std", action="store_true", help="add the standard deviations")
    text = "add columns that are 1 where a cell was filled (yes)"
    impute.add_argument("--marks", action=_SWITCH, default=True, help=text)

    text = "transform a signal; writes the node and its coefficients, from coarse to fine"
    wavelets = _command(commands, "wavelets", text, ("SIGNAL", "every node's numbers"))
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
    text = "the graph: a table, GraphML, .mtx, ..."
    text += "; without one, it is learned from READINGS" * (name == "impute")
    command.add_argument("edges", nargs="?", metavar="EDGES", help=text)
    command.set_defaults(table=None)
    text = "embeddings or coordinates, a row for each node, to build the graph from"
    command.add_argument("--features", metavar="FEATURES", help=text)
    text = "CSV, or Parquet if it ends in .parquet (standard output)"
    command.add_argument("-o", "--output", default="-", metavar="OUT.csv", help=text)
    _add_device(command)
    command.add_argument("--progress", action=_SWITCH, help="show a bar (on a terminal)")
    text = "the decimal mark of every file, . or ,"
    command.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=text)

    group = _add_file(command, "EDGES", EDGE_FLAGS, "the source, target and perhaps weight")
    group.add_argument("--directed", action="store_true", help="its rows are arrows")
    if table is not None:
        text = f"a table of {table[1]}"
        text += "; without it, --use names them in EDGES or FEATURES" * (name != "impute")
        command.add_argument("table", nargs="?", metavar=table[0], help=text)
        first = (
            "the columns of the station or time, or both"
            if name == "impute"
            else "the node's column"
        )
        group = _add_file(command, table[0], TABLE_FLAGS, f"{first}, then those to use")
        text = "pass over the nodes that the graph lacks"
        group.add_argument("--skip-unknown", action="store_true", help=text)

    group = _add_file(command, "FEATURES", FEATURE_FLAGS, "the features")
    group.add_argument("--feature-id", type=_column, metavar="A", help="the column of the ids")
    text = "it has no ids, so the nodes are 0, 1, 2, ..."
    group.add_argument(
        "--no-feature-id", dest="feature_id", action="store_const", const=False, help=text
    )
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
    for option, keywords in options.items():
        group.add_argument(f"--{flags[option]}", **keywords)
    return group
