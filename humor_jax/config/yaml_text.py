"""YAML text to plain values."""

from typing import Any

import yaml

from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike, locate


def read_yaml(path: PathLike) -> dict[str, Any]:
    try:
        content = parse_yaml(locate(path).read_bytes(), str(path))
    except OSError as error:
        raise HumorJaxError(f"Could not read {path}: {error.strerror}.") from None
    if not isinstance(content, dict):
        raise HumorJaxError(f"{path} must hold a YAML mapping.")
    return content


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise HumorJaxError(f"{origin} is not valid YAML: {error}") from None
