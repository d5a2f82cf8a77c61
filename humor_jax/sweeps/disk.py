"""How much disk a sweep needs, estimated from its models' shapes before anything trains."""

import math
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from humor_jax.config.schema import Config, models_of
from humor_jax.data.splits import load_splits
from humor_jax.errors import HumorJaxError
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.opening import open_pretrained
from humor_jax.stages.recipe import source_of
from humor_jax.sweeps.grid import Cell, System

if TYPE_CHECKING:
    from humor_jax.data.sources import Data

Keep = Literal["all", "selected"]

_FLOAT32 = 4
# A run in progress also holds two checkpoints of the weights and both of Adam's moments.
_COPIES_WHILE_TRAINING = 2 * 3


class _Size(NamedTuple):
    finished: int
    while_training: int  # On top of `finished`.


def bytes_needed(
    systems: Sequence[System],
    data: "Data | None",
    keep: Keep = "all",
    at_once: int = 1,
    is_to_train: Callable[[Cell], bool] = lambda _: True,
) -> int:
    """The most that the cells will hold at one time, with `at_once` of them training."""
    known: dict[str, _Size] = {}

    def size(cell: Cell) -> _Size:
        if cell.program not in known:
            known[cell.program] = _size(cell, data)
        return known[cell.program]

    held, undecided, training = 0, [], []
    for system in systems:
        sizes = [
            [size(cell) for cell in own.cells if is_to_train(cell)] for own in system.candidates
        ]
        training += [own.while_training for seeds in sizes for own in seeds]
        candidates = sorted(sum(own.finished for own in seeds) for seeds in sizes)
        if keep == "all":
            held += sum(candidates)
        elif system.varies_dev:  # None of its candidates is discarded until all have finished.
            held += candidates.pop()
            undecided.append(sum(candidates))
        else:
            held += candidates.pop()
            undecided += candidates
    # While one candidate is judged, each worker may have begun another.
    return held + sum(sorted(undecided)[-at_once - 1 :]) + sum(sorted(training)[-at_once:])


def require_room(out: Path, needed: int, keep: Keep) -> None:
    free = shutil.disk_usage(next(path for path in (out, *out.parents) if path.exists())).free
    if needed > free:
        fewer = "Pass --keep selected, train" if keep == "all" else "Train"
        raise HumorJaxError(
            f"The sweep needs about {needed / 1e9:,.1f} GB, and {out} has {free / 1e9:,.1f} GB "
            f"free. {fewer} fewer rows with --only, or choose another --out."
        )


def _size(cell: Cell, data: "Data | None") -> _Size:
    finished = while_training = 0
    with suppress(Exception):  # A cell that cannot start writes nothing, and says why in its turn.
        for config in models_of(cell.recipe):
            if config.train.init_from:
                weights = encoder = _stored_bytes(Path(config.train.init_from).expanduser())
            else:
                weights, encoder = _model_bytes(config, cell, data)
            runs = 1 + config.data.refit
            if not config.head_type.solved:
                runs += config.data.folds or 0
                while_training = max(while_training, _COPIES_WHILE_TRAINING * weights)
            # The adaptation stage keeps its checkpoint, and the encoder folder made from that.
            finished += runs * (weights + 2 * encoder * bool(config.adapt.epochs))
    return _Size(finished, while_training)


def _model_bytes(config: Config, cell: Cell, data: "Data | None") -> tuple[int, int]:
    """Of what its checkpoint holds, and of its pretrained encoder. This takes no device."""
    model = Siamese.of(config, open_pretrained(config.encoder).architecture)
    sizes = {name: _FLOAT32 * math.prod(shape) for name, shape in model.shapes.items()}
    encoder = sum(sizes[name] for name in model.pretrained)
    weights = sum(sizes.values()) - encoder * config.encoder.frozen
    if config.head_type.solved:  # An axis of length 0 gets an entry for each edit.
        each = sum(math.prod(shape[1:]) for shape in model.shapes.values() if 0 in shape)
        weights += _FLOAT32 * each * _kernel_edits(config, cell, data)
    return weights, encoder


def _stored_bytes(model: Path) -> int:
    files = [*model.glob("checkpoints/best/**/*"), *model.glob("*.safetensors")]
    return sum(path.stat().st_size for path in files)


def _kernel_edits(config: Config, cell: Cell, data: "Data | None") -> int:
    edits = len(set(load_splits(source_of(cell.recipe, data), config.data).train.edits))
    return edits if edits <= config.kernel.exact_rows else min(edits, config.kernel.landmarks)
