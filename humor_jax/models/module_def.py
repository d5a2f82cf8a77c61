"""The bridge between NNX modules and the flat dictionaries of arrays that the package uses."""

from collections.abc import Callable
from typing import Generic, TypeVar

import jax
from flax import nnx

from humor_jax.batching.batch import Params

M = TypeVar("M", bound=nnx.Module)


class ModuleDef(Generic[M]):
    """The structure of an NNX module, without its arrays.

    The module is traced once, and allocates nothing. Its parameters are then named by their dotted
    paths after `prefix`, as in `encoder.layers.0.qkv.kernel`. `abstract` is the module with shapes
    in place of arrays, which is enough to read its attributes.
    """

    def __init__(self, build: Callable[[nnx.Rngs], M], prefix: str) -> None:
        self._build = build
        self.abstract: M = nnx.eval_shape(lambda: build(nnx.Rngs(0)))
        self._graph, state = nnx.split(self.abstract)
        self._tree = jax.tree.structure(state)
        by_path = dict(nnx.iter_graph(self.abstract))
        # Other code tells kinds of parameter apart by these variables' types, and never by name.
        self.variables: dict[str, nnx.Variable] = {
            prefix + ".".join(map(str, path)): by_path[path] for path, _ in nnx.to_flat_state(state)
        }
        self.shapes = {name: tuple(variable.shape) for name, variable in self.variables.items()}

    def names_in(self, module: nnx.Module) -> list[str]:
        """Return the names of the variables in `module`, which is a submodule of `abstract`."""
        own = {id(node) for _, node in nnx.iter_graph(module)}
        return [name for name, variable in self.variables.items() if id(variable) in own]

    def initial(self, key: jax.Array) -> Params:
        """Build the module, and return its initial arrays by name."""
        leaves = jax.tree.leaves(nnx.state(self._build(nnx.Rngs(key))))
        return dict(zip(self.shapes, leaves, strict=True))

    def bind(self, params: Params) -> M:
        """Return the module with its arrays taken from `params`, which may also hold others."""
        leaves = [params[name] for name in self.shapes]
        return nnx.merge(self._graph, jax.tree.unflatten(self._tree, leaves))
