"""Reading and writing safetensors files, with errors that a user can act on."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from humor_jax.batching.batch import Params
from humor_jax.errors import HumorJaxError


def save_tensors(path: Path, tensors: Params, metadata: dict[str, str] | None = None) -> None:
    # safetensors writes an array's memory without regard to its strides, which would scramble a
    # transposed array.
    contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    try:
        safetensors.numpy.save_file(contiguous, path, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error
    # safetensors makes the file readable only by its owner, so give it the folder's permissions.
    path.chmod(path.parent.stat().st_mode & 0o666)


def load_tensors(path: Path) -> Params:
    try:
        return safetensors.numpy.load_file(path)
    # TypeError and AttributeError are raised for a dtype that NumPy lacks.
    except (OSError, safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise HumorJaxError(f"{path} is missing or damaged: {error}") from error


def check_shapes(params: Params, shapes: Mapping[str, tuple[int, ...]], origin: object) -> None:
    """Refuse `params` unless they have exactly these names and shapes.

    A length of 0 in `shapes` matches any length. `origin` names the parameters in the error.
    """
    faults = [f"{name} is missing" for name in shapes if name not in params]
    faults += [f"{name} has no place in the model" for name in params if name not in shapes]
    for name, wanted in shapes.items():
        found = params[name].shape if name in params else wanted
        if len(found) != len(wanted) or any(
            w not in (0, f) for w, f in zip(wanted, found, strict=True)
        ):
            faults.append(f"{name} has shape {found}, not {wanted}")
    if faults:
        more = f"; and {len(faults) - 4} more" if len(faults) > 4 else ""
        raise HumorJaxError(f"{origin} does not fit the model: {'; '.join(faults[:4])}{more}.")
