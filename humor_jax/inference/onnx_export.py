"""The scorer for an ONNX export.

It runs this package's own copy of the code in `score.py`, so opening an export never runs a script
that came with it.
"""

from collections.abc import Sequence

from numpy.typing import NDArray

from humor_jax.batching.views import TooLongError, too_long
from humor_jax.errors import HumorJaxError
from humor_jax.inference.scorer import Chunk, Output, Scorer
from humor_jax.preprocessing import Edit
from humor_jax.runs.stored import StoredModel


class OnnxScorer(Scorer):
    def __init__(self, stored: StoredModel) -> None:
        try:
            from humor_jax.inference.standalone.model import Model
        except ImportError as error:
            raise HumorJaxError(
                f"{stored.folder} is an ONNX export, and needs: pip install onnxruntime"
            ) from error
        try:
            self._model = Model(stored.folder, verify=False)  # `open_stored` has verified it.
        except Exception as error:  # ONNX Runtime and tokenizers raise plain Exceptions.
            raise HumorJaxError(f"Could not open {stored.folder}: {error}") from error
        self.features, self.data = stored.config.features, stored.data
        self._views = stored.config.views

    def too_long(self, edits: Sequence[Edit]) -> dict[Edit, str]:
        return too_long(edits, self._views, self._model.tokenizer, self.data.max_tokens)

    def compute(self, chunk: Chunk, output: Output) -> NDArray:
        from humor_jax.inference.standalone.model import TooManyTokensError

        try:
            return self._model.run(output, chunk.edits, chunk.features, chunk.report)
        except TooManyTokensError as error:
            raise TooLongError(error.edit, error.reason) from None
