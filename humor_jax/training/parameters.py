"""Deciding which of a model's parameters a run trains, and where their first values come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from flax import nnx
from jax import ShapeDtypeStruct
from numpy.typing import DTypeLike, NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.buckets import table_rows
from humor_jax.config.schema import Config
from humor_jax.models.architecture import Architecture
from humor_jax.models.encoders.words import SeenWords, WordShifts
from humor_jax.models.layers import TokenTable, Weight
from humor_jax.models.lora import Adapter
from humor_jax.models.siamese import Siamese
from humor_jax.models.stacks import layer_names, layer_shapes
from humor_jax.pretrained.base import Pretrained
from humor_jax.pretrained.tensors import check_shapes
from humor_jax.runtime.devices import Devices
from humor_jax.training.groups import ParamSpec


@dataclass(frozen=True)
class Parameters:
    """The names, shapes and origins of a run's parameters. Building it reads no large weights.

    Every parameter is either `trained` or `fixed`. Its first value is in `given`, or is drawn at
    random on the devices if it is in `drawn`, or else is read from `pretrained`.
    """

    trained: Mapping[str, ParamSpec]
    pretrained: Pretrained
    given: Params
    drawn: frozenset[str] = frozenset()
    # The fixed parameters are described in the precision that the model reads them in.
    fixed: Mapping[str, ShapeDtypeStruct] = field(default_factory=dict)
    # These fixed parameters are left out of checkpoints, and read from `pretrained` again later.
    unstored: frozenset[str] = frozenset()
    # These are the whole embedding tables, of which `trained` has only the rows `used_tokens`.
    tables: Mapping[str, ShapeDtypeStruct] = field(default_factory=dict)
    used_tokens: NDArray = field(default_factory=lambda: np.zeros(0, np.int32))

    @classmethod
    def of(
        cls,
        config: Config,
        model: Siamese,
        pretrained: Pretrained,
        given: Params,
        used_tokens: NDArray,
        devices: Devices,
        *,
        stores_encoder: bool,
        pads_tables: bool,
    ) -> Self:
        """Divide the model's parameters as `encoder.frozen`, `train.top_layers` and `lora` ask.

        `used_tokens` are the sorted token ids of the training rows. With `stores_encoder`,
        checkpoints also hold the layers of a fine-tuned encoder that are not trained.
        """
        shapes = held_shapes(config, model)
        if model.encoder.abstract.starts_from == "vectors":
            given = pretrained.weights() | given
            given |= {} if config.encoder.frozen else _word_shifts(model, given, used_tokens)
        # Shapes are taken from the given arrays too, because those of the word shifts depend on the
        # data, and the model does not list the source offset. Layers of a stack are skipped.
        in_stacks = layer_shapes(shapes).keys() - shapes.keys()
        shapes |= {name: x.shape for name, x in given.items() if name not in in_stacks}

        fixed = {
            name: ShapeDtypeStruct(shapes[name], model.dtype_of(name))
            for name in sorted(_untrained(config, model) & shapes.keys())
        }
        unchanged = fixed.keys() & model.pretrained
        if not config.encoder.frozen:  # The list of words with a shift comes from the run's rows.
            unchanged -= set(model.names(SeenWords))
        unstored = unchanged if config.encoder.frozen or not stores_encoder else set()
        to_store = {layer for name in unchanged - unstored for layer in layer_names(name)}
        if unread := to_store - given.keys():
            given = given | pretrained.weights(dict.fromkeys(unread, np.float32))

        cut = model.names(TokenTable) if trains_used_rows(config, model) else []
        tables = {name: ShapeDtypeStruct(shapes[name], np.float32) for name in cut}
        trained = {name: shape for name, shape in shapes.items() if name not in fixed}
        weights = sum(int(np.prod(shape)) for name, shape in trained.items() if name not in tables)
        for name, table in tables.items():
            rows, size = len(used_tokens), table.shape[1]
            trained[name] = table_rows(rows, weights // size) if pads_tables else rows, size
        drawn = {name for name in model.random & shapes.keys() if layer_names(name)[0] not in given}
        return cls(
            specs(model, trained, model.variables, devices, config.train.layer_decay),
            pretrained,
            given,
            frozenset(drawn),
            fixed,
            frozenset(unstored),
            tables,
            used_tokens,
        )

    def read(self, wanted: Mapping[str, ShapeDtypeStruct]) -> Params:
        """Read the initial values of these parameters to the host, as one array for each layer."""
        dtypes: dict[str, DTypeLike] = {
            layer: like.dtype for name, like in wanted.items() for layer in layer_names(name)
        }
        unread = {name: dtype for name, dtype in dtypes.items() if name not in self.given}
        params = self.pretrained.weights(unread) if unread else {}
        for name in dtypes.keys() - unread.keys():
            params[name] = np.asarray(self.given[name], dtypes[name])
        shapes = layer_shapes({name: like.shape for name, like in wanted.items()})
        check_shapes(params, shapes, self.pretrained.name)
        return params


def held_shapes(config: Config, model: Siamese) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the parameters that a step reads.

    The encoder's parameters are left out when the step reads its output from the feature cache.
    """
    absent = model.encoder.shapes if config.cacheable else {}
    return {name: shape for name, shape in model.shapes.items() if name not in absent}


def trained_shapes(config: Config, architecture: Architecture) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the parameters that a run trains, with embedding tables whole."""
    model = Siamese.of(config, architecture).with_adapters(config.lora, config.train.top_layers)
    untrained = _untrained(config, model)
    return {n: shape for n, shape in held_shapes(config, model).items() if n not in untrained}


def trains_used_rows(config: Config, model: Siamese) -> bool:
    """Whether the step can leave out the embeddings of tokens that no training row contains.

    Those rows never get a gradient, so Adam never moves them unless there is weight decay.
    """
    train = config.train
    is_plain_adam = not (train.l2 or train.weight_decay)
    trains_embeddings = config.finetunes and not (train.top_layers or config.lora.rank)
    return is_plain_adam and trains_embeddings and bool(model.names(TokenTable))


def specs(
    model: Siamese,
    shapes: Mapping[str, tuple[int, ...]],
    variables: Mapping[str, nnx.Variable],
    devices: Devices,
    layer_decay: float = 1,
) -> dict[str, ParamSpec]:
    """Describe to the optimiser each trained parameter in `shapes`."""
    depths = _depths(model)
    # On a CPU, matrix products give float32 and the optimiser reads float32, so a bfloat16 gradient
    # would be converted twice for nothing. A single CPU device sends its gradients nowhere, so
    # there the model reads the float32 master weights.
    working = "float32" if devices.is_cpu and len(devices) == 1 else model.execution.dtype
    return {
        name: ParamSpec(
            tuple(shape),
            working if isinstance(variables.get(name), Weight) else "float32",
            tuple(layer_decay**depth for depth in depths.get(name, [0])),
            isinstance(variables.get(name), Adapter),
        )
        for name, shape in shapes.items()
    }


def _untrained(config: Config, model: Siamese) -> set[str]:
    names = set(model.variables) - set(model.names(nnx.Param))
    if config.encoder.frozen or config.lora.rank:
        names |= set(model.pretrained)
    if top := config.train.top_layers:
        depths = _depths(model)
        embeddings = max(map(max, depths.values()))
        names |= {name for name in depths if min(depths[name]) >= min(top, embeddings)}
    return names


def _depths(model: Siamese) -> dict[str, range]:
    """Return the depth of each encoder variable, which is the number of layers above it.

    A stacked variable has one depth for each of its layers, so every result is a range.
    """
    depths, above = dict[str, range](), 0
    for stage in reversed(model.encoder.abstract.stages()):
        names = model.encoder.names_in(stage)
        layers = max((len(layer_names(name)) for name in names), default=1)
        depths |= dict.fromkeys(names, range(above, above + layers)[::-1])
        above += layers
    return depths


def _word_shifts(model: Siamese, given: Params, used_tokens: NDArray) -> Params:
    """Give every training word a trainable shift of its word vector.

    New shifts start at zero, and those that came from `train.init_from` are kept.
    """
    params: Params = {}
    for words, shifts in zip(model.names(SeenWords), model.names(WordShifts), strict=True):
        params[words] = np.union1d(given[words], used_tokens).astype(np.int32)
        params[shifts] = np.zeros((len(params[words]), given[shifts].shape[1]), np.float32)
        params[shifts][np.searchsorted(params[words], given[words])] = given[shifts]
    return params
