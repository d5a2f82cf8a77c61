"""Running one compiled function of a model over many items, which are spans or edits.

The items are divided among calls that all have the same shape, so that one program serves them all.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Batch, Params
from humor_jax.batching.packing import fill
from humor_jax.batching.views import Views
from humor_jax.inference.progress import OnProgress
from humor_jax.inference.shapes import CallSize, share_out
from humor_jax.models.siamese import Siamese
from humor_jax.runtime.devices import AXIS, Devices

# A function takes a model, its parameters and one device's inputs. The inputs have a fixed number
# of slots for items, and the function returns a row for each slot.
Function = Callable[..., Any]

UNUSED = -1  # In `Calls.places`, this marks a slot that holds padding.
# When a head runs without its encoder, each device takes 1, 32 or 512 edits in a call. Having few
# sizes keeps the number of compiled programs small.
_FEW_EDITS, _MANY_EDITS = 32, 512


@dataclass(frozen=True)
class Calls:
    """A function, and its inputs for each call. They stay on the host until `launch` runs them."""

    function: Function
    model: Siamese
    devices: Devices
    inputs: list[tuple[Any, ...]]  # For each call, arrays whose first axis is the local devices.
    places: NDArray  # [calls, devices, slots]: the index of the item in each slot.

    @classmethod
    def on_tokens(
        cls,
        function: Function,
        model: Siamese,
        devices: Devices,
        views: Views,
        items: NDArray,
        word_vectors: NDArray | None = None,
        call_size: CallSize | None = None,
    ) -> Self:
        """Pack token sequences into calls of a function that runs the encoder.

        `items` holds indices into `views.spans`: one for each item, or a row of them for each.
        """
        items = items.reshape(len(items), -1)
        shape, shares = share_out(views, items, devices, call_size)
        places = np.full((len(shares), shape.spans // items.shape[1]), UNUSED)
        for slots, (own, _) in zip(places, shares, strict=True):
            slots[: len(own)] = own
        inputs: list[tuple[Any, ...]] = []
        for first in range(0, len(shares), len(devices)):
            batches = [fill(views, shares[first + i][1], shape, word_vectors) for i in devices.own]
            inputs.append((jax.tree.map(lambda *arrays: np.stack(arrays), *batches),))
        return cls(function, model, devices, inputs, places.reshape(len(inputs), len(devices), -1))

    @classmethod
    def on_vectors(
        cls, function: Function, model: Siamese, devices: Devices, vectors: NDArray, spans: NDArray
    ) -> Self:
        """Divide edits that are already encoded among calls of a function that runs the head.

        `vectors` has a row for each span. `spans` is [edits, views], and holds indices into it.
        """
        each = -(-len(spans) // len(devices))
        size = 1 if each == 1 else _FEW_EDITS if each <= _MANY_EDITS else _MANY_EDITS
        padding = np.full(-len(spans) % (size * len(devices)), UNUSED)
        places = np.append(np.arange(len(spans)), padding).reshape(-1, len(devices), size)
        inputs = [(vectors[spans[call[devices.own]]],) for call in places]
        return cls(function, model, devices, inputs, places)

    def with_features(self, features: NDArray) -> Self:
        """Add `features` [items, columns] to each call's arguments, unless it has no columns."""
        if not features.size:
            return self
        own = features[self.places[:, self.devices.own]]
        inputs = [(*call, more) for call, more in zip(self.inputs, own, strict=True)]
        return replace(self, inputs=inputs)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def runs_encoder(self) -> bool:
        return isinstance(self.inputs[0][0], Batch)

    @property
    def tokens(self) -> int:
        """The number of tokens that this process's devices encode, padding included."""
        return sum(call[0].tokens.size for call in self.inputs)

    def lower(self, params: Params) -> Any:
        """Lower the program. `params` may hold only shapes, and may omit pretrained weights."""
        model, devices = self.model, self.devices
        pretrained = {
            name: jax.ShapeDtypeStruct(model.shapes[name], model.dtype_of(name))
            for name in model.pretrained
        }
        params = devices.describe(self._needed(pretrained | params))
        return self._program.lower(params, devices.describe(self.inputs[0], sharded=True))

    def launch(self, params: Params) -> Iterator[Any]:
        """Dispatch the calls one at a time, and yield each result without waiting for it."""
        params = self._needed(params)
        for call in self.inputs:
            if jax.config.values["jax_disable_jit"] and len(self.devices) == 1:
                # Under shard_map, each eager operation would be traced as a program of its own.
                own = jax.tree.map(lambda x: jnp.asarray(x[0]), call)
                yield jax.tree.map(lambda x: x[None], self.function(self.model, params, *own))
            else:
                yield self._program(params, self.devices.shard(call))

    def collect(self, results: Iterable[jax.Array], report: OnProgress | None = None) -> NDArray:
        """Copy the results of `launch` into one host array, with a row for each item in order.

        It stays one call ahead, so that the device is busy while a result is being copied.
        """
        table = None
        for call, (result, _) in enumerate(pairwise(chain(results, [None]))):
            values, used = np.asarray(result), self.places[call] != UNUSED
            if table is None:
                table = np.empty((self.places.max() + 1, *values.shape[2:]), values.dtype)
            table[self.places[call][used]] = values[used]
            if report:
                report((call + 1) / len(self))
        assert table is not None
        return table

    def run(self, params: Params, report: OnProgress | None = None) -> NDArray:
        return self.collect(self.launch(params), report)

    @property
    def _program(self) -> Any:
        devices = replace(self.devices, method="shard_map")
        return _compiled(self.function, self.model, devices)

    def _needed(self, params: Params) -> Params:
        """Leave the encoder's weights out of a call that runs only the head."""
        if self.runs_encoder:
            return params
        return {name: x for name, x in params.items() if name not in self.model.encoder.shapes}


@lru_cache(maxsize=32)
def _compiled(function: Function, model: Siamese, devices: Devices) -> Any:
    """Jit `function` over the devices. Every device ends with the results of all of them."""

    def on_device(params: Params, inputs: tuple[Any, ...]) -> Any:
        results = function(model, params, *inputs)
        if len(devices) > 1:
            return jax.lax.all_gather(results, AXIS)
        return jax.tree.map(lambda x: x[None], results)

    return devices.map(on_device, sharded=(False, True))
