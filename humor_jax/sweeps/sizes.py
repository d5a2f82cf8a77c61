"""Estimating from a model's shapes how much disk and device memory its run takes.

The sweep's own process makes these estimates, so nothing here uses a device.
"""

import math
from pathlib import Path
from typing import NamedTuple

from humor_jax.batching.views import make_views
from humor_jax.config.schema import Config
from humor_jax.data.sources import Source
from humor_jax.data.splits import load_splits
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.opening import open_pretrained
from humor_jax.runs.folder import RunFolder
from humor_jax.training.parameters import trained_shapes

_FLOAT32 = 4
# A run in progress keeps two checkpoints, each with the weights and both of Adam's moments.
_CHECKPOINT_COPIES = 2 * 3
# On the device: the master and working weights, the gradient, both moments, and the four copies
# that a checkpoint and a validation may hold while the next step runs.
_DEVICE_COPIES = 9
_KERNEL_COPIES = 4  # A solve holds the distances, the kernel matrix, its factor and a workspace.
_PROCESS_BYTES = 2e9  # Allowed for the CUDA context, the programs, and validation's batches.
_SAMPLED_EDITS = 256


class DiskSize(NamedTuple):
    finished: int
    while_training: int  # In addition to `finished`.


class _WeightBytes(NamedTuple):
    """The sizes of a model's weights in bytes, counted as float32."""

    stored: int  # A run stores no pretrained weights that it leaves unchanged.
    trained: int
    pretrained: int


def disk_size(config: Config, source: Source) -> DiskSize:
    """The size of a model's run, with its folds, its refit and its adapted encoders."""
    if config.train.init_from:  # Weights that came from another model are all stored.
        size = _whole_model_bytes(Path(config.train.init_from).expanduser(), source)
        weights = _WeightBytes(size, size, size)
    else:
        weights = _weight_bytes(config, source)
    is_solved, adapts = config.head_type.solved, config.adapt.epochs > 0
    runs = 1 + config.data.refit + (0 if is_solved else config.data.folds or 0)
    # The adaptation stage keeps its checkpoint, and the encoder folder that is made from it.
    each = weights.stored + 2 * weights.pretrained * adapts
    trained = max(weights.pretrained * adapts, 0 if is_solved else weights.trained)
    return DiskSize(runs * each, _CHECKPOINT_COPIES * trained)


def device_bytes(config: Config, source: Source) -> float:
    """A generous estimate of the device memory that a run needs, made without compiling it.

    Every array is counted as float32, and every sequence as long as the longest of a sample. The
    size of a model named by `train.init_from` or `distill.teacher` is unknown, and counts as
    infinite.
    """
    if config.train.init_from or config.distill.teacher:
        return math.inf
    weights, pretrained = _weight_bytes(config, source), open_pretrained(config.encoder)
    train, architecture = load_splits(source, config.data).train, pretrained.architecture
    trained = max(weights.trained, weights.pretrained * (config.adapt.epochs > 0))
    total = _PROCESS_BYTES + weights.pretrained + _DEVICE_COPIES * trained
    views, layers = len(config.views.names), architecture.layers + 1

    if config.head_type.solved:
        total += _KERNEL_COPIES * _FLOAT32 * len(train.edits) * _kernel_edits(config, source)
    if config.cacheable:  # The pooled vectors of every training row stay on the device.
        total += _FLOAT32 * len(train.edits) * views * layers * architecture.size
    if not config.cacheable or config.adapt.epochs:
        sample = train.edits[:: max(1, len(train.edits) // _SAMPLED_EDITS)]
        tokenized = make_views(sample, config.views, pretrained.tokenizer, config.data.max_tokens)
        length = int(tokenized.lengths.max())
        rows = config.train.batch_size / config.train.accumulation
        sides = 2 if config.loss_type.needs_pairs else train.subtask
        # What a layer keeps for the backward pass, for each token.
        kept = 12 * architecture.size + 3 * architecture.inner + 3 * architecture.heads * length
        total += _FLOAT32 * rows * sides * views * length * layers * kept
    return total


def _weight_bytes(config: Config, source: Source) -> _WeightBytes:
    architecture = open_pretrained(config.encoder).architecture
    model, trained = Siamese.of(config, architecture), trained_shapes(config, architecture)
    pretrained = {name: model.shapes[name] for name in model.pretrained}
    own = {name: shape for name, shape in model.shapes.items() if name not in pretrained}
    stored = _bytes(own | trained)
    # A kernel head's shapes have a placeholder axis of length 0. Fitting the head gives that axis
    # an entry for each edit in the kernel.
    if config.head_type.solved:
        each = _bytes({name: shape[1:] for name, shape in own.items() if 0 in shape})
        stored += each * _kernel_edits(config, source)
    return _WeightBytes(stored, _bytes(trained), _bytes(pretrained))


def _whole_model_bytes(model: Path, source: Source) -> int:
    """The size of a run or an export, with any weights of a tuned encoder that it refers to."""
    files = [*model.glob("checkpoints/best/**/*"), *model.glob("*.safetensors")]
    size = sum(path.stat().st_size for path in files)
    config = RunFolder(model).config if (model / "checkpoints").exists() else None
    if isinstance(config, Config) and config.finetunes:
        return max(size, _weight_bytes(config, source).pretrained)
    return size


def _kernel_edits(config: Config, source: Source) -> int:
    edits = len(set(load_splits(source, config.data).train.edits))
    return edits if edits <= config.kernel.exact_rows else min(edits, config.kernel.landmarks)


def _bytes(shapes: dict[str, tuple[int, ...]]) -> int:
    return _FLOAT32 * sum(map(math.prod, shapes.values()))
