"""Reading and writing YAML.

It is read with OmegaConf, which refuses repeated keys, and aliases that expand to a huge size.
"""

import io
import re
from typing import Any

import yaml

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, read_bounded

MAX_BYTES = 2**20
MAX_VALUES = 20_000  # Keys count as values, and so does every use of an alias.

# OmegaConf reads `${` as interpolation, `???` as a missing value, and a commit such as 12345e6 as a
# number. In a recipe they are all plain text. So a mask, which is a character that Unicode never
# assigns, is put inside each of them while OmegaConf reads it.
_SPECIAL = re.compile(r"\$(?=\{)|\?(?=\?\?)|(?<![\w.])\d+(?=[eE]\d)")
_MASK = "\ufdd0"


def read_yaml(path: PathLike) -> dict[str, Any]:
    content = _load(read_bounded(path, MAX_BYTES), str(path))
    if not (content and isinstance(content, dict)):
        raise HumorJaxError(f"{path} must hold a YAML mapping.")
    return content


def parse_value(text: str, origin: str) -> Any:
    """Parse one value. OmegaConf reads only collections, so the value is wrapped in a list."""
    return _load("- " + text.replace("\n", "\n  "), origin)[0]


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _load(content: str | bytes, origin: str) -> Any:
    from omegaconf import OmegaConf  # Imported late, since some commands read no YAML.

    try:
        text = content if isinstance(content, str) else _decode(content)
        masked = io.StringIO(_SPECIAL.sub(rf"\g<0>{_MASK}", text))
        loaded = OmegaConf.load(masked, max_yaml_expanded_nodes=MAX_VALUES)
        # A key that `<<` merged in may be given again, so such a file is not checked for repeats.
        return _plain(OmegaConf.to_container(loaded), "", None if "<<" in text else set())
    except RecursionError:
        raise HumorJaxError(f"{origin} is nested too deeply.") from None
    except yaml.MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = f"{place}{error.problem}".replace(_MASK, "").partition(". See ")[0]
    except Exception as error:  # A value that does not fit its tag can raise any type of error.
        problem = str(error).partition("\n")[0][:200]
    raise HumorJaxError(f"{origin} is not valid YAML: {problem.rstrip('.')}.")


def _decode(content: bytes) -> str:
    return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


def _plain(value: Any, key: str, keys: set[str] | None) -> Any:
    """Remove the masks, and refuse a repeated key, such as `a.b: 1` after `a: {b: 1}`.

    `keys` collects the dotted keys that have been seen. If it is None, repeats are allowed.
    """
    if isinstance(value, dict):
        names = {name: _plain(name, "", None) for name in value}
        return {new: _plain(value[old], f"{key}.{new}", keys) for old, new in names.items()}
    if keys is not None:
        if key in keys:
            raise ValueError(f"found duplicate key {key[1:]}")
        keys.add(key)
    if isinstance(value, list):
        return [_plain(item, "", None if keys is None else set()) for item in value]
    if isinstance(value, str) and "\0" in value:
        raise ValueError("text cannot hold a null character")
    return value.replace(_MASK, "") if isinstance(value, str) else value


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        """Quote a text that would not read back: U+0085 would be a space, and `1e-3` a number."""
        needs_quotes = not text.isprintable() or re.match(r"[-+.]?\d", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if needs_quotes else None)


_Dumper.add_representer(str, _Dumper.represent_text)
