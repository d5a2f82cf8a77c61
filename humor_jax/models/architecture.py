"""The sizes that come with pretrained weights."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Architecture:
    """Word vectors have only a `size`. Each family of transformers has a subclass."""

    causal: ClassVar[bool] = False  # Whether a token sees only those before it.

    size: int
    layers: int = 0
    heads: int = 0
    inner: int = 0
    vocabulary: int = 0
    positions: int = 0
    first_position: int = 0
    types: int = 0
    epsilon: float = 1e-12
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1
    tied: bool = True  # Whether the table of tokens is also the layer that guesses them.

    @property
    def layer_weights(self) -> tuple[int, int]:
        """How many weights a layer's matrices hold before its attention, and after it."""
        return 3 * self.size**2, self.size**2 + 2 * self.size * self.inner
