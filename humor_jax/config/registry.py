"""The registries in which encoders, heads and losses are looked up by name."""

from collections.abc import Callable
from importlib import metadata
from typing import Any, TypeVar

from humor_jax.errors import HumorJaxError

T = TypeVar("T")

ENTRY_POINTS = "humor_jax"

SOURCES: list[Callable[[], None]] = []
"""Functions that import, and so register, the built-in parts. They run before each look-up."""


class Registry:
    def __init__(self, noun: str) -> None:
        self.noun = noun
        self._parts: dict[str, Any] = {}

    def named(self, name: str, decorator: Callable[[T], T]) -> Callable[[T], T]:
        """Return `decorator`, after checking that `@register_...` was given a name."""
        if not isinstance(name, str) or not name:
            raise HumorJaxError(f'Name the {self.noun}, as in @register_{self.noun}("mine").')
        return decorator

    def of_class(self, name: str, base: Any) -> Callable[[T], T]:
        def register(part: Any) -> Any:
            if base not in getattr(part, "__mro__", ()):
                raise HumorJaxError(f"{part!r} is not a subclass of humor_jax.{base.__name__}.")
            if not issubclass(part.Config, base.Config):
                raise HumorJaxError(f"{part.__name__}.Config must extend {base.__name__}.Config.")
            self.add(name, part)
            return part

        return self.named(name, register)

    def add(self, name: str, part: type) -> None:
        """Register a part. A notebook may register a name twice, but never a built-in one."""
        if not _is_built_in(part) and _is_built_in(self.parts().get(name)):
            raise HumorJaxError(f"The {self.noun} {name} is built in. Choose another name.")
        self._parts[name] = part

    def parts(self) -> dict[str, Any]:
        for import_parts in SOURCES:
            import_parts()
        return self._parts

    def __getitem__(self, name: object) -> Any:
        """Find a part or raise a ValueError. Plug-ins are imported only for an unknown name."""
        known = isinstance(name, str) and name in self.parts()
        failures = "" if known else _load_entry_points()
        if isinstance(name, str) and name in self._parts:
            return self._parts[name]
        raise ValueError(
            f"the {self.noun} {name!r} is not installed (there are {', '.join(self.parts())}). "
            "Install the package that registers it, or pass its file with --import, "
            f"or import its module first.{failures}"
        )


def _is_built_in(part: type | None) -> bool:
    return part is not None and part.__module__.startswith("humor_jax.")


def _load_entry_points() -> str:
    """Import every plug-in. Returns a sentence about each that failed, for an error message."""
    failures = ""
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            failures += f" The entry point {entry.name} failed to load: {error!r}."
    return failures


ENCODERS, HEADS, LOSSES = Registry("encoder"), Registry("head"), Registry("loss")
