"""Time the estimators beside scikit-learn's on small inputs, with each one's defaults."""

import time
import warnings

import numpy as np
from sklearn import datasets, semi_supervised

from torchgsp import estimators


def inputs():
    yield "iris, 150 x 4", *datasets.load_iris(return_X_y=True)
    yield "moons, 300 x 2", *datasets.make_moons(300, noise=0.1, random_state=0)
    yield "moons, 2,000 x 2", *datasets.make_moons(2000, noise=0.1, random_state=0)
    x, y = datasets.load_digits(return_X_y=True)
    yield "digits, 1,797 x 64", x / 80, y


def milliseconds(function):
    """The least processor time of a few calls."""
    times = []
    while len(times) < 2 or (len(times) < 20 and sum(times[1:]) < 0.2):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return 1e3 * min(times)


def timed(model, x, labels):
    return milliseconds(lambda: model.fit(x, labels)), milliseconds(lambda: model.predict(x[::4]))


def main():
    warnings.simplefilter("ignore")
    print("| Input | Estimator | `fit`, ms | scikit-learn | `predict`, ms | scikit-learn |")
    print("| --- | --- | --: | --: | --: | --: |")
    for title, x, y in inputs():
        labels = np.where(np.arange(len(y)) % 11 == 0, y, -1)
        for name in "LabelSpreading", "LabelPropagation":
            for kernel in "rbf", "knn":
                models = (getattr(module, name)(kernel) for module in (estimators, semi_supervised))
                ours, theirs = (timed(model, x, labels) for model in models)
                cells = [
                    f"{value:.1f}" for pair in zip(ours, theirs, strict=True) for value in pair
                ]
                print(f"| {title} | {name}, {kernel} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
