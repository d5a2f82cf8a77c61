"""Where a model's parameters start, and which of them are trained."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.config.schema import Config
from humor_jax.models.encoders.words import SeenWords, WordShifts
from humor_jax.models.layers import TokenTable, Weight
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.training.groups import ParamSpec


class Partition(NamedTuple):
    trained: Params
    fixed: Params  # Stored with the model, but not trained.
    frozen: Params  # A frozen encoder's, which a run only refers to.
    tables: Params  # The whole of each token table of which `trained` has only the rows in use.


def initial_params(
    config: Config, model: Siamese, pretrained: Pretrained, features: NDArray
) -> Params:
    """`features` are the training rows'. An encoder whose output is cached is left out."""
    # Steps fold their own number into the same key, and never get this far.
    keys = jax.random.split(jax.random.fold_in(jax.random.key(config.train.seed), 2**31 - 1))
    params = model.head.initial(keys[0]) | model.feature_scales(features)
    if model.encoder.shapes.keys() - set(model.pretrained):
        params |= model.encoder.initial(keys[1])
    params = jax.device_get(params) | ({} if config.cacheable else pretrained.weights())
    check_shapes(params, wanted_shapes(config, model), pretrained.name)
    return params


def wanted_shapes(config: Config, model: Siamese) -> dict[str, tuple[int, ...]]:
    absent = model.encoder.shapes if config.cacheable else {}
    return {name: shape for name, shape in model.shapes.items() if name not in absent}


def stand_ins(config: Config, model: Siamese) -> Params:
    """Arrays like `initial_params` that take no memory, to plan and compile with."""
    return {
        name: np.broadcast_to(np.zeros((), model.variables[name].dtype), shape)
        for name, shape in wanted_shapes(config, model).items()
    }


def trains_used_rows(config: Config, model: Siamese) -> bool:
    """Under plain Adam, a row of the embeddings that gets no gradient never moves."""
    train = config.train
    plain = not (train.l2 or train.weight_decay or train.top_layers)
    return plain and config.finetunes and bool(model.names(TokenTable))


def partition(config: Config, model: Siamese, params: Params, used: NDArray) -> Partition:
    """`used` are the sorted token ids of the training set."""
    params = dict(params)
    held = model.pretrained if config.encoder.frozen else []
    frozen = {name: params.pop(name) for name in held if name in params}
    if not config.encoder.frozen:
        for seen, shifts in zip(model.names(SeenWords), model.names(WordShifts), strict=True):
            params[seen], params[shifts] = _with_words(params[seen], params[shifts], used)
    depths, top = _depths(model), config.train.top_layers
    lowest = len(model.encoder.abstract.stages()) - 1  # The embeddings' depth.
    fixed = {
        name: params.pop(name)
        for name in list(params)
        if not isinstance(model.variables[name], nnx.Param)
        or (top and depths.get(name, -1) >= min(top, lowest))
    }
    cut = model.names(TokenTable) if trains_used_rows(config, model) else []
    tables = {name: params[name] for name in cut}
    return Partition(params | {name: params[name][used] for name in cut}, fixed, frozen, tables)


def specs(
    model: Siamese, trained: Params, variables: Mapping[str, nnx.Variable], layer_decay: float = 1
) -> dict[str, ParamSpec]:
    depths = _depths(model)
    return {
        name: ParamSpec(
            tuple(array.shape),
            model.execution.dtype if isinstance(variables.get(name), Weight) else "float32",
            layer_decay ** depths.get(name, 0),
        )
        for name, array in trained.items()
    }


def _depths(model: Siamese) -> dict[str, int]:
    """How many stages of the encoder lie above each of its variables."""
    stages = enumerate(reversed(model.encoder.abstract.stages()))
    return {name: depth for depth, stage in stages for name in model.encoder.names_in(stage)}


def _with_words(seen: NDArray, shifts: NDArray, used: NDArray) -> tuple[NDArray, NDArray]:
    """Give every training word a shift, keeping any that `train.init_from` brought."""
    both = np.union1d(seen, used).astype(np.int32)
    longer = np.zeros((len(both), shifts.shape[1]), np.float32)
    longer[np.searchsorted(both, seen)] = shifts
    return both, longer
