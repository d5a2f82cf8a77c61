"""YAML text to plain values, within limits that bound the time and memory of what reads them."""

from typing import Any

import yaml

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, locate

MAX_BYTES = 1_000_000
MAX_VALUES = 20_000  # Keys count, and so does every use of an alias.
MAX_DEPTH = 20
MAX_WORD = 200  # Characters in a key or a number.
_CHARACTERS_A_VALUE = MAX_BYTES // MAX_VALUES
_TAG = "tag:yaml.org,2002:"


def read_yaml(path: PathLike) -> dict[str, Any]:
    try:
        with locate(path).open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise HumorJaxError(f"Could not read {path}: {error.strerror or error}.") from None
    content = parse_yaml(text, str(path))
    if not isinstance(content, dict):
        raise HumorJaxError(f"{path} must hold a YAML mapping.")
    return content


def parse_yaml(text: str | bytes, origin: str) -> Any:
    if len(text) > MAX_BYTES:
        raise HumorJaxError(f"{origin} is larger than {MAX_BYTES:,} bytes.")
    try:
        return yaml.load(text, _Loader)
    except _Refused as error:
        raise HumorJaxError(f"{origin}, {error}.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise HumorJaxError(f"{origin} is not valid YAML: {place}{problem}.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # The last two from bad escapes.
        problem = " ".join(str(error).split())
        raise HumorJaxError(f"{origin} is not valid YAML: {problem}.") from None


class _Refused(Exception):
    def __init__(self, place: Any, problem: str) -> None:
        super().__init__(f"line {place.start_mark.line + 1}: {problem}")


class _Loader(yaml.SafeLoader):
    """PyYAML has no limits, and lets the last of two equal keys win."""

    def __init__(self, text: Any) -> None:
        super().__init__(text)
        self._values = self._depth = self._deepest = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # Each whole node's values and depth.

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._extents:
                raise _Refused(event, f"the alias *{event.anchor} refers to itself")
            self._count(event, *self._extents[node])
            return node
        values, deepest, self._deepest = self._values, self._deepest, 0
        self._count(event, 1 + len(getattr(event, "value", "")) // _CHARACTERS_A_VALUE, 1)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None
        self._extents[node] = self._values - values, self._deepest - self._depth
        self._deepest = max(deepest, self._deepest)
        return node

    def _count(self, event: yaml.Event, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, self._depth + depth)
        if self._values > MAX_VALUES:
            raise _Refused(event, f"there are over {MAX_VALUES:,} values, with aliases expanded")
        if self._deepest > MAX_DEPTH:
            raise _Refused(event, f"values are nested more than {MAX_DEPTH} deep")

    def construct_document(self, node: yaml.Node) -> Any:
        _refuse_repeated_keys(node, "", {})
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if kind in ("int", "float") and len(node.value) > MAX_WORD:
            raise _Refused(node, f"a number has over {MAX_WORD} digits")
        try:
            value = super().construct_object(node, deep)
            if not isinstance(value, str):
                return value
            # JSON writes an emoji as two escapes, which PyYAML does not join.
            value = value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise _Refused(node, "an escape is half of a character") from None
        except (ValueError, LookupError, AttributeError, TypeError, OverflowError):
            shown = repr(node.value[:MAX_WORD]) if isinstance(node.value, str) else "this"
            raise _Refused(node, f"{shown} is not a valid {kind}. Put text in quotes") from None
        if "\0" in value:
            raise _Refused(node, "text cannot hold a null character")
        return value


def _refuse_repeated_keys(node: yaml.Node, prefix: str, settings: dict[str, yaml.Node]) -> None:
    """`settings` has the dotted keys met so far: `a.b: 1` repeats `a: {b: 1}`."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeated_keys(item, "", {})
    if not isinstance(node, yaml.MappingNode):
        return
    siblings: dict[str, yaml.Node] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode) or len(key.value) > MAX_WORD:
            raise _Refused(key, f"a key must be text of at most {MAX_WORD} characters")
        name = prefix + key.value
        # What `<<` merges in is there to be overridden.
        section = isinstance(value, yaml.MappingNode) and key.tag != f"{_TAG}merge"
        if first := siblings.get(name) or (not section and settings.get(name)):
            raise _Refused(key, f"the key {name} is repeated from line {first.start_mark.line + 1}")
        siblings[name] = key
        if section:
            _refuse_repeated_keys(value, f"{name}.", settings)
        else:
            settings[name] = key
            _refuse_repeated_keys(value, "", {})
