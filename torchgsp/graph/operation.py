"""What surrounds every public operation on a graph."""

from torchgsp.engine import opaque

operation = opaque
