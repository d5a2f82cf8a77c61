"""Choosing the scorer for a stored model, and the scorer of an ensemble."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
from numpy.typing import NDArray

from humor_jax.inference.jax_scorer import JaxScorer
from humor_jax.inference.onnx_export import OnnxScorer
from humor_jax.inference.progress import part_of
from humor_jax.inference.scorer import Chunk, Output, Scorer
from humor_jax.models.siamese import Siamese
from humor_jax.preprocessing import Edit
from humor_jax.runs.feature_cache import MemoryStore
from humor_jax.runs.stored import Stored, StoredEnsemble
from humor_jax.runtime.devices import Devices


def open_scorer(stored: Stored, precision: str = "float32") -> Scorer:
    """Return a scorer for a run, an export or an ensemble.

    A StableHLO export is graded from its weights, like any JAX model. Its serialised program is not
    used here, because only JAX versions close to the one that wrote it can read it.
    """
    if isinstance(stored, StoredEnsemble):
        return _EnsembleScorer(stored, precision)
    if stored.is_onnx:
        return OnnxScorer(stored)
    config, pretrained = stored.config, stored.pretrained
    devices = Devices(tuple(jax.local_devices()))
    model = Siamese.of(config, pretrained.architecture, devices.precision(precision))
    return JaxScorer(config, pretrained, model, devices, stored.params)


class _EnsembleScorer(Scorer):
    """Its grade is a weighted sum of its members' grades, and its embedding joins theirs."""

    def __init__(self, stored: StoredEnsemble, precision: str) -> None:
        self._bias, self._weights = stored.bias, [stored.weights[name] for name in stored.members]
        self._members = [open_scorer(member, precision) for member in stored.members.values()]
        self.features = tuple(dict.fromkeys(n for m in self._members for n in m.features))
        self.data = stored.data

    def compute(self, chunk: Chunk, output: Output) -> NDArray:
        parts = [member.compute(own, output) for member, own in self._member_chunks(chunk)]
        if output == "embeddings":  # If every weight is 0, there are no members and no parts.
            return np.hstack([np.zeros((len(chunk.edits), 0), np.float32), *parts])
        total = np.full(len(chunk.edits), self._bias, np.float32)
        for weight, grades in zip(self._weights, parts, strict=True):
            total += weight * self.clip(grades)
        return total

    def too_long(self, edits: Sequence[Edit]) -> dict[Edit, str]:
        return {e: why for member in self._members for e, why in member.too_long(edits).items()}

    def frozen_encoders(self) -> list[str]:
        return [name for member in self._members for name in member.frozen_encoders()]

    def warm(self) -> None:
        for member in self._members:
            member.warm()
        super().warm()  # Members that share an encoder need one more program, to fill their cache.

    def _member_chunks(self, chunk: Chunk) -> Iterator[tuple[Scorer, Chunk]]:
        """Yield each member, with a copy of the chunk that has only that member's features.

        Members with the same frozen encoder are given a common cache, so that it runs only once.
        """
        shared, encoders = MemoryStore(), self.frozen_encoders()
        for place, member in enumerate(self._members):
            shares = any(encoders.count(name) > 1 for name in member.frozen_encoders())
            own = chunk.features[:, [self.features.index(name) for name in member.features]]
            store = chunk.store or (shared if shares else None)
            report = part_of(chunk.report, place, len(self._members))
            yield member, chunk._replace(features=own, store=store, report=report)
