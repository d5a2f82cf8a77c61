"""Batches for masked-language-model training on the original headlines."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Graded
from humor_jax.batching.feeds import Examples, Shares, TokenFeed
from humor_jax.batching.order import Order
from humor_jax.batching.packing import Layout, Shape, fill
from humor_jax.batching.tokenization import SubwordTokenizer
from humor_jax.batching.views import make_views
from humor_jax.config.schema import AdaptConfig, ViewsConfig
from humor_jax.data.headlines import Edit


class MaskingFeed(TokenFeed):
    """Picks a share of each headline's tokens: 80% are masked, 10% replaced and 10% kept."""

    def __init__(
        self,
        edits: Sequence[Edit],
        tokenizer: SubwordTokenizer,
        config: AdaptConfig,
        seed: int,
        shares: Shares,
        shapes: int | None,
        steps_per_call: int = 1,
    ) -> None:
        self._tokenizer, self._rate = tokenizer, config.mask_rate
        originals = {edit.headline: edit._replace(replacement=edit.word) for edit in edits}
        views = make_views(list(originals.values()), ViewsConfig(feature="edit"), tokenizer)
        unused = np.zeros(len(originals), np.int32)
        order = Order(len(originals), 1, config.batch_size, seed)
        super().__init__(Examples(views, unused, unused), order, shares, shapes, steps_per_call)

    def _masked_in(self, layout: Layout) -> NDArray:
        words = self.views.lengths[layout.sequences] - 2
        return np.maximum(1, np.round(self._rate * words)).astype(int)

    def _count_picks(self, layout: Layout) -> int:
        # `fill` needs room for the spans, before they give way to the masked tokens.
        return max(layout.picks, int(self._masked_in(layout).sum()))

    def _weight(self, parts: Sequence[NDArray], layouts: Sequence[Layout]) -> float:
        return 1 / sum(int(self._masked_in(layout).sum()) for layout in layouts)

    def _graded(
        self, edits: NDArray, layout: Layout, shape: Shape, weight: float, place: tuple[int, int]
    ) -> Graded:
        random = np.random.RandomState([self.order.seed, *place])
        batch = fill(self.views, layout, shape)
        firsts = layout.row * shape.width + layout.column + 1
        words = self.views.lengths[layout.sequences] - 2
        chosen = [
            first + offset
            for first, length, count in zip(firsts, words, self._masked_in(layout), strict=True)
            for offset in random.permutation(length)[:count]
        ]
        picks, weights = np.zeros(shape.picks, np.int32), np.zeros(shape.picks, np.float32)
        picks[: len(chosen)], weights[: len(chosen)] = chosen, weight
        tokens = batch.tokens.reshape(-1)
        targets, fate = tokens[picks], random.rand(len(chosen))
        others = random.randint(self._tokenizer.size, size=len(chosen))
        tokens[chosen] = np.select(
            [fate < 0.8, fate < 0.9], [self._tokenizer.mask, others], tokens[chosen]
        )
        return Graded(batch._replace(picks=picks), targets, weights)
