"""What a model starts from: a tokenizer, an architecture and pretrained weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from numpy.typing import DTypeLike, NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.tokenization import BlindTokenizer, Tokenizer
from humor_jax.files import PathLike
from humor_jax.models.architecture import Architecture


class Pretrained:
    """The base class of pretrained sources. The baseline needs none, and uses this class as is."""

    name = "none"  # A hub id or an absolute path, by which the source can be opened again.
    revision: str | None = None
    architecture = Architecture(size=1)
    vectors: NDArray | None = None  # The table of word vectors, if any. It stays on the host.

    @property
    def tokenizer(self) -> Tokenizer:
        return BlindTokenizer()

    @property
    def fingerprint(self) -> str:
        """A digest that changes whenever the pretrained weights do."""
        return "none"

    def prepare(self) -> None:
        """Check the source and fill its caches, so that training can later start at once.

        It raises the errors that training would raise for this source.
        """

    def keep_weights(self, keep: bool) -> None:
        """Choose whether `weights` caches its arrays in memory. Cached arrays are read-only."""

    def as_described_in(self, folder: PathLike) -> Self:
        """Return these weights with the config and tokenizer that a run saved in `folder`, if any.

        A run thus keeps the tokenizer that it began with, even if the source's files change.
        """
        return self

    def weights(self, dtypes: Mapping[str, DTypeLike] | None = None) -> Params:
        """Read the weights by name. With `dtypes`, read only those, each in its precision."""
        return {}

    def description_files(self) -> dict[str, bytes]:
        """Return the contents of the small files that define the tokenizer and the architecture."""
        return {}

    def save_inputs(self, folder: Path) -> None:
        """Write the files that are needed to turn text into batches."""
        for name, content in self.description_files().items():
            (folder / name).write_bytes(content)

    def save_weights(self, folder: Path, params: Params) -> Params:
        """Write the encoder's weights in their native format, and return the other parameters.

        A pretrained weight that is missing from `params` is taken from this source. The base class
        has no native format, so it writes nothing and returns everything.
        """
        return self.weights() | params
