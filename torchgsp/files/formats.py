"""Opening a file: unpacking it, and telling its format from its content."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from torchgsp import checks
from torchgsp.files.source import Empty, Source, parsing

TABLES = ("csv", "xlsx", "parquet")
NETWORKS = ("graphml", "gexf", "gml", "pajek", "networkx", "adjlist")
ARRAYS = ("mtx", "npy", "npz", "mat")
LAYOUTS = ("edgelist", "adjacency")  # These say what a table means, and not how it is stored.

_HEAD_BYTES = 1 << 16
_COMPRESSIONS: dict[bytes, Callable[[bytes], bytes]] = {
    rb"\x1f\x8b": gzip.decompress,
    rb"BZh\d1AY&SY": bz2.decompress,
    rb"\xfd7zXZ": lzma.decompress,
}
_SIGNATURES = {
    "parquet": rb"PAR1\x15",
    "npy": rb"\x93NUMPY",
    "mat": rb"MATLAB 5\.0 MAT-file",
    "mtx": rb"(?i)\s*%+ ?MatrixMarket\s+matrix",
    "graphml": rb"(?s)\s*(<.*)?<graphml\b",
    "gexf": rb"(?s)\s*(<.*)?<gexf\b",
    "gml": rb'(\s|#.*+|\w+[ \t]+("[^"]*"|[\d.]+))*+graph\s*\[',
    "pajek": rb"(?i)(.*\n)*?[ \t]*\*vertices\s+\d",
    "networkx": rb"(\s|#.*+)*+.+[ \t,;|]\{('.*)?\}[ \r]*(\n|$)",
}
# Some of these would otherwise pass for a table.
_REFUSED = {
    "a pickle, which could run code": rb"\x80[\x02-\x05]",
    "an old Excel workbook": rb"\xd0\xcf\x11\xe0",
    "HDF5": rb"\x89HDF|MATLAB 7\.3 MAT-file",
    "packed with Zstandard, 7-Zip or RAR": rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
    "HTML or XML": rb"(?i)\s*<(\?xml|!doctype|html)\b",
    "JSON": rb'\s*(\[\s*)?(\{\s*"|\[\s*["\d].*\]\s*[,\]])',
    "Graphviz's DOT": rb"\s*(strict\s+)?(di)?graph\b[^\n,;]*\s*\{",
    "UCINET's DL": rb"(?i)\s*dl[\s,]+n[rc]?\s*=",
    "DIMACS": rb"(c\b.*\n)*p \w+ +\d+ +\d+\s",
}


class File(NamedTuple):
    """A file's unpacked bytes and their format."""

    source: Source
    format: str
    data: bytes

    def text(self) -> str:
        """Return the bytes as text."""
        return self.source.decode(self.data)


@contextlib.contextmanager
def opened(source: Source) -> Iterator[File]:
    """Give the file, and put its name before any error."""
    _check(source)
    try:
        with needing_extra(source):
            yield _unpack(source, Path(source.path).name, Path(source.path).read_bytes())
    except ValueError as error:
        kind = Empty if isinstance(error, Empty) else ValueError
        raise kind(f"{source.path}: {error}") from error


@contextlib.contextmanager
def needing_extra(source: Source) -> Iterator[None]:
    """Say which package to install for a file."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        raise ImportError(f"{source.path} needs {package}: run `pip install {package}`") from error


def _check(source: Source) -> None:
    if source.format is not None:
        checks.require_choice(source.format, "format", TABLES + LAYOUTS + NETWORKS + ARRAYS)
    if source.decimal is not None:
        checks.require_choice(source.decimal, "decimal", (".", ","))
    if source.separator is not None and not re.fullmatch(r"[\t !#-~]", source.separator):
        raise ValueError(f"separator must be one plain character, not {source.separator!r}")
    if isinstance(source.columns, str) or (source.columns is not None and not len(source.columns)):
        raise ValueError(f"columns must be a list of names or positions, not {source.columns!r}")
    try:
        "".encode(source.encoding or "utf-8")
    except LookupError:
        raise ValueError(f"there is no encoding {source.encoding!r}") from None


def _unpack(source: Source, name: str, data: bytes) -> File:
    """Take off the compression, then the archive, and then the compression of its member."""
    data = _decompress(data)
    is_zip = data.startswith(b"PK\x03\x04")
    if is_zip or data[257:263] in (b"ustar\0", b"ustar "):
        members, read = _archive(data, is_zip)
        if kind := _zipped_format(members):
            return File(source, kind, data)
        name = source.choose(members, members, "file to read")
        with parsing("an archive"):
            source, data = replace(source, member=None), _decompress(read(name))
        if data.startswith(b"PK\x03\x04") and (kind := _zipped_format(_archive(data, True)[0])):
            return File(source, kind, data)
    is_told = source.format is not None and source.format not in LAYOUTS
    return File(source, str(source.format) if is_told else _format(name, data), data)


def _decompress(data: bytes) -> bytes:
    for signature, decompress in _COMPRESSIONS.items():
        if re.match(signature, data):
            with parsing("a compressed file"):
                return decompress(data)
    return data


def _archive(data: bytes, is_zip: bool) -> tuple[list[str], Callable[[str], bytes]]:
    """Return the names of the files in an archive, and a function that reads one."""
    with parsing("an archive"):
        if is_zip:
            zipped = zipfile.ZipFile(io.BytesIO(data))
            return [name for name in zipped.namelist() if not name.endswith("/")], zipped.read
        tar = tarfile.TarFile(fileobj=io.BytesIO(data))
        files = {each.name: tar.extractfile(each) for each in tar if each.isfile()}
        return list(files), lambda name: file.read() if (file := files[name]) else b""


def _zipped_format(members: list[str]) -> str | None:
    if any(name.endswith("/data.pkl") for name in members):
        raise ValueError("this is a pickle, which could run code; open it with torch.load")
    if "xl/workbook.xml" in members or "content.xml" in members:
        return "xlsx"
    return "npz" if all(name.endswith(".npy") for name in members) else None


def _format(name: str, data: bytes) -> str:
    head = data[:_HEAD_BYTES].removeprefix(codecs.BOM_UTF8)
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head):
            return kind
    for kind, signature in _REFUSED.items():
        if re.match(signature, head):
            raise ValueError(f"this is {kind}, and is not read; save it as CSV or GraphML")
    # Nothing in an adjacency list tells it from a table, and UTF-16 hides every signature.
    suffixes = [suffix[1:].lower() for suffix in Path(name).suffixes]
    return next((kind for kind in ("adjlist", "graphml", "gexf") if kind in suffixes), "csv")
