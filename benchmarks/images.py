"""Fashion-MNIST, by Zalando Research."""

import gzip
import os
from pathlib import Path

import numpy as np


def fashion_mnist():
    """The 70,000 images as rows of bytes, and their classes."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not folder.exists():
        raise SystemExit(
            "install Debian's dataset-fashion-mnist, or set FASHION_MNIST to its folder"
        )

    def read(kind, header):
        files = (folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        return np.frombuffer(
            b"".join(gzip.decompress(f.read_bytes())[header:] for f in files), "u1"
        )

    return read("images-idx3", 16).reshape(-1, 784).copy(), read("labels-idx1", 8).astype(int)
