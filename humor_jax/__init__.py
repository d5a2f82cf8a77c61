"""Rate how funny an edited news headline is.

The names in `__all__` are the public interface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from humor_jax.errors import HumorJaxError, Interrupted

if TYPE_CHECKING:
    from humor_jax.api import Model, load, train
    from humor_jax.data.humicroedit import Humicroedit

__version__ = "0.1.0"
__all__ = ["Humicroedit", "HumorJaxError", "Interrupted", "Model", "load", "train"]

# Imported on first use, so that `humor-jax --help` does not wait for JAX.
_HOMES = {
    "Humicroedit": "data.humicroedit",
    "Model": "api",
    "load": "api",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
