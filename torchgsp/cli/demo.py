"""Classify scikit-learn's handwritten digits from five labels a class."""

import time

import torch

from torchgsp.graph import Graph
from torchgsp.learning import classify

_LABELS_A_CLASS = 5


def main(device: torch.device) -> None:
    """Print the accuracy and the time."""
    try:
        from sklearn.datasets import load_digits
    except ImportError as error:
        raise ImportError("the demo needs scikit-learn: run `pip install scikit-learn`") from error

    images, digits = (torch.tensor(array, device=device) for array in load_digits(return_X_y=True))
    labels = torch.full_like(digits, -1)
    for digit in range(10):
        labels[(digits == digit).nonzero()[:_LABELS_A_CLASS]] = digit

    start = time.perf_counter()
    prediction = classify(Graph.from_points(images.float(), k=10), labels)
    accuracy = float((prediction.labels == digits)[labels < 0].float().mean())
    elapsed = time.perf_counter() - start
    print(f"{len(digits)} digits, {int((labels >= 0).sum())} of them labelled, on {device}")
    print(f"accuracy on the others: {accuracy:.1%}")
    print(f"time to build the graph and classify: {elapsed:.3f} s")
