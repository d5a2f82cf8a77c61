"""Where a model's parameters start, and which of them are trained."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.config.schema import Config
from humor_jax.errors import HumorJaxError
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.runs.stored import StoredModel, open_stored
from humor_jax.training.losses import SLOTS
from humor_jax.training.optimizer import layer_of

_WORDS, _SEEN, _SHIFTS = (
    "encoder.embeddings.words",
    "encoder.embedding.seen",
    "encoder.embedding.shifts",
)
_WHOLE_TABLE, _USED = "training.words", "training.used"


class Partition(NamedTuple):
    trained: Params
    fixed: Params
    stored: tuple[str, ...]  # What a checkpoint holds: all but a frozen encoder's weights.


def partition(config: Config, model: Siamese, pretrained: Pretrained, tokens: NDArray) -> Partition:
    """Initialise the model and split it. `tokens` are all those of the training set."""
    weights = {} if config.cacheable else pretrained.weights()
    params = _initial(config, model, pretrained, weights)
    if config.encoder.frozen:
        fixed = {name: params.pop(name) for name in weights}
        stored = tuple(params)
    else:
        stored, used = tuple(params), np.union1d(tokens, [0]).astype(np.int32)
        fixed = _fix_words(params, used) if _SEEN in params else _fix_layers(config, model, params)
        # Under plain Adam, a row of the embeddings that gets no gradient never moves.
        if _WORDS in params and not config.train.l2:
            table = params[_WORDS]
            slots = np.zeros(len(table), np.int32)
            slots[used] = np.arange(len(used))
            params[_WORDS] = table[used]
            fixed |= {SLOTS: slots, _USED: used, _WHOLE_TABLE: table}
    return Partition(params, fixed, stored)


def initial_offset(grades: NDArray, sources: NDArray) -> NDArray:
    """The gap between the sources' means. From 0, fine-tuning's small steps would not reach it."""
    extra = sources > 0
    gap = grades[extra].mean() - grades[~extra].mean() if 0 < extra.mean() < 1 else 0
    return np.array([gap], np.float32)


@jax.jit(static_argnums=2)
def assemble(trained: Params, fixed: Params, stored: tuple[str, ...]) -> Params:
    """A copy of the stored parameters, which later steps cannot donate away."""
    arrays = fixed | trained
    if _WHOLE_TABLE in fixed:
        arrays[_WORDS] = fixed[_WHOLE_TABLE].at[fixed[_USED]].set(trained[_WORDS])
    return {name: jnp.copy(arrays[name]) for name in stored}


def _initial(config: Config, model: Siamese, pretrained: Pretrained, weights: Params) -> Params:
    shapes = model.head.shapes if config.cacheable else model.shapes
    if config.train.init_from:
        origin = config.train.init_from
        params = _inherited(config, pretrained, origin, weights)
    else:
        # Steps fold their own number into the same key, and never get this far.
        keys = jax.random.split(jax.random.fold_in(jax.random.key(config.train.seed), 2**31 - 1))
        origin, params = pretrained.name, model.head.initial(keys[0])
        if not shapes.keys() <= (params | weights).keys():
            params |= model.encoder.initial(keys[1])
        params = {name: np.asarray(array) for name, array in params.items()} | weights
    check_shapes(params, shapes, origin)
    return params


def _inherited(config: Config, pretrained: Pretrained, origin: str, weights: Params) -> Params:
    source = open_stored(origin)
    if not isinstance(source, StoredModel):
        raise HumorJaxError(f"train.init_from must name one model, and {origin} is an ensemble.")
    params = source.all_params()
    if pretrained.vectors is not None and source.pretrained.fingerprint != pretrained.fingerprint:
        raise HumorJaxError(f"{origin} was trained on other word vectors than {pretrained.name}.")
    if not config.encoder.frozen:
        return params
    frozen = weights or pretrained.weights()
    if not all(np.array_equal(params.get(name, ()), array) for name, array in frozen.items()):
        raise HumorJaxError(
            f"The encoder of {origin} is not {pretrained.name}. To freeze it, export the model "
            "and set encoder.name to the export."
        )
    return {name: a for name, a in params.items() if name in weights or name not in frozen}


def _fix_words(params: Params, used: NDArray) -> Params:
    """Give every training word a shift, keeping any that `train.init_from` brought."""
    before = params.pop(_SEEN)
    seen = np.union1d(before, used).astype(np.int32)
    shifts = np.zeros((len(seen), params[_SHIFTS].shape[1]), np.float32)
    shifts[np.searchsorted(seen, before)] = params[_SHIFTS]
    params[_SHIFTS] = shifts
    return {_SEEN: seen}


def _fix_layers(config: Config, model: Siamese, params: Params) -> Params:
    if config.train.top_layers is None:
        return {}
    highest = max(0, model.architecture.layers - config.train.top_layers)
    lower = [name for name in model.encoder.shapes if layer_of(name) <= highest]
    return {name: params.pop(name) for name in lower}
