"""Plots, which need matplotlib. Each takes the axes to draw on, or makes some, and returns them."""

from torchgsp.plot.calibration import reliability
from torchgsp.plot.curves import coefficients, convergence, responses, spectrum
from torchgsp.plot.drawing import layout
from torchgsp.plot.graphs import signal

__all__ = [
    "coefficients",
    "convergence",
    "layout",
    "reliability",
    "responses",
    "signal",
    "spectrum",
]
