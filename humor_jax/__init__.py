"""Rate how funny an edited news headline or a whole joke is.

The names in `__all__` are the public interface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from humor_jax.config import registry as _registry
from humor_jax.errors import HumorJaxError, Interrupted
from humor_jax.runtime.imports import import_requested as _import_requested
from humor_jax.version import __version__ as __version__

if TYPE_CHECKING:
    from humor_jax.api.model import Model, load
    from humor_jax.api.reports import report
    from humor_jax.api.sweeps import sweep
    from humor_jax.api.training import train
    from humor_jax.data.humicroedit import Humicroedit
    from humor_jax.models.encoders.base import Encoder, register_encoder
    from humor_jax.models.heads.base import Head, register_head
    from humor_jax.models.losses import Loss, register_loss

__all__ = [
    "Encoder",
    "Head",
    "Humicroedit",
    "HumorJaxError",
    "Interrupted",
    "Loss",
    "Model",
    "load",
    "register_encoder",
    "register_head",
    "register_loss",
    "report",
    "sweep",
    "train",
]

# The module that defines each of these names. It is imported when the name is first used, so that
# `humor-jax --help` does not wait for JAX.
_HOMES = {
    "api.model": ("Model", "load"),
    "api.reports": ("report",),
    "api.sweeps": ("sweep",),
    "api.training": ("train",),
    "data.humicroedit": ("Humicroedit",),
    "models.encoders.base": ("Encoder", "register_encoder"),
    "models.heads.base": ("Head", "register_head"),
    "models.losses": ("Loss", "register_loss"),
}


def _import_built_in_parts() -> None:
    import humor_jax.models  # noqa: F401  Importing a part registers it.


_registry.SOURCES += _import_built_in_parts, _import_requested


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
