"""`Part`: the interface through which an encoder, a head or a loss checks a recipe."""

from collections.abc import Iterable
from typing import Any, ClassVar

from humor_jax.config import schema


class Part:
    """The base class of `Encoder`, `Head` and `Loss`."""

    Config: ClassVar[Any]
    """The schema of the part's section of a recipe: its keys and their defaults."""

    @classmethod
    def conflicts(cls, config: schema.Config) -> Iterable[str]:
        """An error message for each setting of `config` that the part cannot work with."""
        return ()

    @classmethod
    def misfits(cls, config: schema.Config, architecture: Any) -> Iterable[str]:
        """Like `conflicts`, for what is known only once the encoder's `Architecture` is read."""
        return ()

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        """The keys and sections that have no effect with this part. Setting one gets a warning."""
        return ()
