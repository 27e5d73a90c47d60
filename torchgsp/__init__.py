"""Graph signal processing and semi-supervised learning for PyTorch."""

import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Importing the package registers Graph with torch.load. Only torchgsp's own command puts that off,
# so as to answer --help without waiting for torch. sys.argv would call every module's run "-m".
_program = sys.orig_argv[-len(sys.argv) :][:1]
if TYPE_CHECKING or "torch" in sys.modules or [Path(name).stem for name in _program] != [__name__]:
    from torchgsp.api import *  # noqa: F403
    from torchgsp.api import __all__ as __all__

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import on first use the modules that need an extra, and whatever was put off above."""
        if name.isidentifier() and importlib.util.find_spec(f"torchgsp.{name}"):
            return importlib.import_module(f"torchgsp.{name}")
        api = importlib.import_module("torchgsp.api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'torchgsp' has no attribute {name!r}")
        return getattr(api, name)
