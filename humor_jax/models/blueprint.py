"""An NNX module split once from its arrays, which then travel as a flat dictionary."""

from collections.abc import Callable
from typing import Generic, TypeVar

import jax
from flax import nnx

from humor_jax.batching.batch import Params

M = TypeVar("M", bound=nnx.Module)


class Blueprint(Generic[M]):
    def __init__(self, build: Callable[[nnx.Rngs], M], prefix: str) -> None:
        self._build = build
        self.abstract: M = nnx.eval_shape(lambda: build(nnx.Rngs(0)))
        self._graph, state = nnx.split(self.abstract)
        leaves, self._tree = jax.tree.flatten(state)
        paths = [path for path, _ in jax.tree.leaves_with_path(nnx.to_pure_dict(state))]
        names = [prefix + jax.tree_util.keystr(p, simple=True, separator=".") for p in paths]
        self.shapes: dict[str, tuple[int, ...]] = {
            name: leaf.shape for name, leaf in zip(names, leaves, strict=True)
        }

    def initial(self, key: jax.Array) -> Params:
        leaves = jax.tree.leaves(nnx.state(self._build(nnx.Rngs(key))))
        return dict(zip(self.shapes, leaves, strict=True))

    def bind(self, params: Params) -> M:
        leaves = [params[name] for name in self.shapes]
        return nnx.merge(self._graph, jax.tree.unflatten(self._tree, leaves))
