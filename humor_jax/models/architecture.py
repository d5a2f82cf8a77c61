"""The description of a pretrained encoder: its sizes and its dropout rates."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Architecture:
    """The sizes that come with pretrained weights.

    Word vectors set only `size`. Each family of transformers has a subclass.
    """

    causal: ClassVar[bool] = False  # Whether a token attends only to itself and earlier tokens.

    size: int  # The length of a token's vector, often called the hidden size.
    layers: int = 0
    heads: int = 0  # The number of attention heads in a layer.
    inner: int = 0  # The width of the feed-forward network.
    vocabulary: int = 0  # The number of token ids.
    positions: int = 0  # The number of positions, including any below `first_position`.
    first_position: int = 0  # The position id of a sequence's first token. RoBERTa's is 2.
    types: int = 0  # The number of token types, which tell the two texts of a pair apart.
    epsilon: float = 1e-12  # What the norms add to the variance.
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1
    tied: bool = True  # Whether the language model's output layer is the token embedding matrix.

    @property
    def layer_weights(self) -> tuple[int, int]:
        """The number of weights in one layer's matrices: those before attention, and those after.

        The first group is the query, key and value projections, and the second is all the rest.
        They are counted apart because the top layer applies the second group only to the tokens
        that the head reads.
        """
        return 3 * self.size**2, self.size**2 + 2 * self.size * self.inner
