"""Time `read_graph` on a large edge list: python -m benchmarks.reading [EDGES]."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import scipy.sparse

import torchgsp as tg


def write(path, count):
    """Save weighted edges between a tenth as many nine-digit ids."""
    rng = np.random.default_rng(0)
    ids = rng.choice(9 * 10**8, count // 10, replace=False) + 10**8
    source, target = rng.choice(ids, (2, count))
    columns = {"source": source, "target": target, "weight": (rng.random(count) + 0.1).round(4)}
    with path.open("wb") as file:
        file.write(b"source,target,weight\n")
        options = pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(pyarrow.table(columns), file, options)


def with_pandas(path):
    """The quickest recipe by hand. It knows the columns and their types, and checks nothing."""
    frame = pd.read_csv(path, engine="pyarrow")
    nodes, ids = pd.factorize(np.concatenate([frame.source, frame.target]), sort=True)
    matrix = scipy.sparse.csr_array((frame.weight, nodes.reshape(2, -1)), (len(ids),) * 2)
    return matrix + matrix.T


def main(count=10_000_000):
    with tempfile.TemporaryDirectory() as folder:
        write(small := Path(folder, "small.csv"), 1000)
        write(large := Path(folder, "large.csv"), count)
        for name, read in ("read_graph", tg.read_graph), ("pandas and SciPy", with_pandas):
            read(small)
            start, cpu = time.perf_counter(), time.process_time()
            read(large)
            elapsed, cpu = time.perf_counter() - start, time.process_time() - cpu
            print(f"{name}: {elapsed:.1f} s, {cpu:.1f} s of CPU")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
