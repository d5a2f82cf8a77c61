"""Where a model's parameters start, and which of them are trained."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from flax import nnx
from numpy.typing import NDArray

from humor_jax.batching.batch import Params
from humor_jax.config.schema import Config
from humor_jax.models.encoders.words import SeenWords, WordShifts
from humor_jax.models.layers import TokenTable, Weight
from humor_jax.models.siamese import Siamese
from humor_jax.models.stacks import grouped, layer_names
from humor_jax.training.groups import ParamSpec


class Partition(NamedTuple):
    trained: Params
    fixed: Params  # Stored with the model, but not trained.
    frozen: Params  # A frozen encoder's, which a run only refers to.
    tables: Params  # The whole of each token table of which `trained` has only the rows in use.


def wanted_shapes(config: Config, model: Siamese) -> dict[str, tuple[int, ...]]:
    """The parameters that a run holds. An encoder whose output is cached is left out."""
    absent = model.encoder.shapes if config.cacheable else {}
    return {name: shape for name, shape in model.shapes.items() if name not in absent}


def stand_ins(
    shapes: Mapping[str, tuple[int, ...]], variables: Mapping[str, nnx.Variable]
) -> Params:
    """Arrays of these shapes that take no memory, to plan and compile with."""
    arrays: Params = {}
    for name, shape in shapes.items():
        layers, zero = layer_names(name), np.zeros((), variables[name].dtype)
        arrays |= dict.fromkeys(layers, np.broadcast_to(zero, shape[len(layers) > 1 :]))
    return grouped(arrays, shapes)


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
    untrained = set(model.variables) - set(model.names(nnx.Param))
    if top := config.train.top_layers:
        depths = _depths(model)
        embeddings = max(map(max, depths.values()))
        untrained |= {name for name in depths if min(depths[name]) >= min(top, embeddings)}
    fixed = {name: params.pop(name) for name in list(params) if name in untrained}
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
            tuple(layer_decay**depth for depth in depths.get(name, [0])),
        )
        for name, array in trained.items()
    }


def _depths(model: Siamese) -> dict[str, range]:
    """For each variable of the encoder, how many layers lie above each layer that it holds."""
    depths, above = dict[str, range](), 0
    for stage in reversed(model.encoder.abstract.stages()):
        names = model.encoder.names_in(stage)
        layers = max((len(layer_names(name)) for name in names), default=1)
        depths |= dict.fromkeys(names, range(above, above + layers)[::-1])
        above += layers
    return depths


def _with_words(seen: NDArray, shifts: NDArray, used: NDArray) -> tuple[NDArray, NDArray]:
    """Give every training word a shift, keeping any that `train.init_from` brought."""
    both = np.union1d(seen, used).astype(np.int32)
    longer = np.zeros((len(both), shifts.shape[1]), np.float32)
    longer[np.searchsorted(both, seen)] = shifts
    return both, longer
