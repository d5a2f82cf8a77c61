"""Encoders, heads and losses by name. Nothing else knows which there are."""

from collections.abc import Callable, Iterable
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from humor_jax.errors import HumorJaxError

if TYPE_CHECKING:
    from humor_jax.config import schema

T = TypeVar("T")

ENTRY_POINTS = "humor_jax"
_BUILT_IN = "humor_jax.models"


class Part:
    """What an encoder, a head or a loss tells a recipe about itself."""

    Config: ClassVar[Any]
    """The keys of the part's section, with their defaults."""

    @classmethod
    def conflicts(cls, config: "schema.Config") -> Iterable[str]:
        """A sentence for each thing that the part needs and `config` does not give it."""
        return ()

    @classmethod
    def misfits(cls, config: "schema.Config", shape: Any) -> Iterable[str]:
        """The same for the `Architecture` that `encoder.name` turns out to have."""
        return ()

    @classmethod
    def ignores(cls, config: "schema.Config") -> Iterable[str]:
        """The keys and sections that have no effect on the part, as `config` sets it up."""
        return ()


class Registry:
    def __init__(self, noun: str) -> None:
        self.noun = noun
        self._parts: dict[str, Any] = {}

    def named(self, name: str, decorator: Callable[[T], T]) -> Callable[[T], T]:
        """`decorator`, unless the user left out the name and so passed the part in its place."""
        if not isinstance(name, str) or not name:
            raise HumorJaxError(f'Name the {self.noun}, as in @register_{self.noun}("mine").')
        return decorator

    def of_class(self, name: str, base: type[Part]) -> Callable[[T], T]:
        def register(part: Any) -> Any:
            if not (isinstance(part, type) and issubclass(part, base)):
                raise HumorJaxError(f"{part!r} is not a subclass of humor_jax.{base.__name__}.")
            if not issubclass(part.Config, base.Config):
                raise HumorJaxError(f"{part.__name__}.Config must extend {base.__name__}.Config.")
            self.add(name, part)
            return part

        return self.named(name, register)

    def add(self, name: str, part: type[Part]) -> None:
        """A name can be registered again, as a notebook's cell does, unless it is built in."""
        # Importing the built-in parts is what registers them, so they must not wait for it.
        if not part.__module__.startswith(_BUILT_IN):
            taken = self.parts().get(name)
            if taken and taken.__module__.startswith(_BUILT_IN):
                raise HumorJaxError(f"The {self.noun} {name} is built in. Choose another name.")
        self._parts[name] = part

    def parts(self) -> dict[str, Any]:
        import_module(_BUILT_IN)  # By name and late, since the parts import their config from here.
        return self._parts

    def __getitem__(self, name: object) -> Any:
        """The part, or a ValueError. Other packages are imported only for a name that is new."""
        known = isinstance(name, str) and name in self.parts()
        failures = "" if known else _load_entry_points()
        if isinstance(name, str) and name in self._parts:
            return self._parts[name]
        raise ValueError(
            f"the {self.noun} {name!r} is not installed (there are {', '.join(self.parts())}). "
            f"Install the package that registers it, or import its module first.{failures}"
        )


def _load_entry_points() -> str:
    """Returns a sentence for each that failed: it may or may not have held the part wanted."""
    failures = ""
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            failures += f" The entry point {entry.name} failed to load: {error!r}."
    return failures


ENCODERS, HEADS, LOSSES = Registry("encoder"), Registry("head"), Registry("loss")
