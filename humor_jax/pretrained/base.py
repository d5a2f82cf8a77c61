"""What a model starts from: a tokenizer, an architecture and pretrained arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from numpy.typing import DTypeLike, NDArray

from humor_jax.batching.batch import Params
from humor_jax.batching.tokenization import BlindTokenizer, Tokenizer
from humor_jax.files import PathLike
from humor_jax.models.architecture import Architecture


class Pretrained:
    """The base class. The baseline, which starts from nothing, uses it as it is."""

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

    def prepare(self) -> None:
        """Refuse now what training would refuse, and cache what it would work out first."""

    def keep_weights(self, keep: bool) -> None:
        """Whether `weights` holds on to its arrays, read-only, and gives the same ones again."""

    def as_described_in(self, folder: PathLike) -> Self:
        """These weights, with the `description_files` that a run keeps in `folder`, if it has any.

        A run goes on reading the tokens that it began with, whatever becomes of their source.
        """
        return self

    def weights(self, dtypes: Mapping[str, DTypeLike] | None = None) -> Params:
        """Given `dtypes`, only the arrays that it names, each in its precision."""
        return {}

    def description_files(self) -> dict[str, bytes]:
        """The small files from which the tokenizer and the architecture are rebuilt."""
        return {}

    def save_inputs(self, folder: Path) -> None:
        """Write all that is needed to turn text into batches."""
        for name, content in self.description_files().items():
            (folder / name).write_bytes(content)

    def save_weights(self, folder: Path, params: Params) -> Params:
        """Write what belongs in the encoder's own format, and return the rest of `params`.

        What `params` lacks of the pretrained arrays counts as being among them.
        """
        return self.weights() | params
