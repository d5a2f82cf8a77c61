"""What a model starts from: a tokenizer, an architecture and pretrained arrays."""

from pathlib import Path

from numpy.typing import NDArray

from humor_jax.batch import Params
from humor_jax.data.tokenization import BlindTokenizer, Tokenizer
from humor_jax.models.encoders.base import Architecture


class Pretrained:
    """On its own, this is the baseline's: it has nothing."""

    name = "none"  # What finds it again: a hub id or an absolute path.
    revision: str | None = None
    architecture = Architecture(size=1)
    vectors: NDArray | None = None  # A table that stays on the host.

    @property
    def tokenizer(self) -> Tokenizer:
        return BlindTokenizer()

    @property
    def fingerprint(self) -> str:
        """Changes whenever the pretrained arrays do."""
        return "none"

    def weights(self) -> Params:
        return {}

    def description_files(self) -> dict[str, bytes]:
        """The small files from which the tokenizer and the architecture are rebuilt."""
        return {}

    def save(self, folder: Path, params: Params) -> Params:
        """Write a copy with the weights in `params`, and return the parameters it left out."""
        return params
