"""What an encoder, a head or a loss tells a config about itself."""

from collections.abc import Iterable
from typing import Any, ClassVar

from humor_jax.config import schema


class Part:
    """The base of `Encoder`, `Head` and `Loss`."""

    Config: ClassVar[Any]
    """The keys of the part's section, with their defaults."""

    @classmethod
    def conflicts(cls, config: schema.Config) -> Iterable[str]:
        """A sentence for each thing that the part needs and `config` does not give it."""
        return ()

    @classmethod
    def misfits(cls, config: schema.Config, shape: Any) -> Iterable[str]:
        """The same for the `Architecture` that `encoder.name` turns out to have."""
        return ()

    @classmethod
    def ignores(cls, config: schema.Config) -> Iterable[str]:
        """The keys and sections that have no effect on the part, as `config` sets it up."""
        return ()
