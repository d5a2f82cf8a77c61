"""Grading with an ONNX export, through this package's copy of score.py and never the folder's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from numpy.typing import NDArray

from humor_jax.data.headlines import Edit
from humor_jax.errors import HumorJaxError
from humor_jax.inference.scorer import Chunk, Scorer
from humor_jax.runs.stored import StoredModel


class OnnxScorer(Scorer):
    def __init__(self, stored: StoredModel) -> None:
        try:
            from humor_jax.inference import standalone
        except ImportError as error:
            raise HumorJaxError(
                f"{stored.folder} is an ONNX export, and needs: pip install onnxruntime"
            ) from error
        try:
            self._model = standalone.Model(stored.folder)
        except Exception as error:  # ONNX Runtime and tokenizers raise plain Exceptions.
            raise HumorJaxError(f"Could not open {stored.folder}: {error}") from error
        self.features, self.data = stored.config.features, stored.data

    def tokenize(self, edits: Sequence[Edit]) -> object:
        with _explained():
            return [self._model.views(edit) for edit in edits]

    def grade_chunk(self, chunk: Chunk) -> NDArray:
        with _explained():
            return self._model.run("grades", chunk.edits, chunk.features, chunk.report)

    def embed_chunk(self, chunk: Chunk) -> NDArray:
        with _explained():
            return self._model.run("embeddings", chunk.edits, chunk.features, chunk.report)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        reason = str(error)
        raise HumorJaxError(f"{reason[:1].upper()}{reason[1:]}.") from None
