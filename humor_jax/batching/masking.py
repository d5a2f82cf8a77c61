"""Batches for masked-language-model training on the original headlines."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from humor_jax.batching.batch import Labels, TrainBatch
from humor_jax.batching.feeds import BatchPart, LabelledViews, Shards, TokenFeed
from humor_jax.batching.order import Order
from humor_jax.batching.packing import Layout, Shape, fill
from humor_jax.batching.tokenization import SubwordTokenizer
from humor_jax.batching.views import Views, make_views
from humor_jax.config.schema import AdaptConfig, ViewsConfig
from humor_jax.preprocessing import Edit


def original_headlines(
    edits: Sequence[Edit], tokenizer: SubwordTokenizer, max_tokens: int | None = None
) -> Views:
    """Tokenize each distinct headline once, without its edit."""
    originals = {edit.headline: edit._replace(replacement=edit.word) for edit in edits}
    return make_views(list(originals.values()), ViewsConfig(feature="edit"), tokenizer, max_tokens)


class MaskingFeed(TokenFeed):
    """Chooses `adapt.mask_rate` of each headline's tokens for the model to guess.

    As in BERT, 80% of the chosen tokens are masked, 10% are replaced at random and 10% are kept.
    """

    def __init__(
        self,
        views: Views,
        tokenizer: SubwordTokenizer,
        config: AdaptConfig,
        seed: int,
        shards: Shards,
        shapes: int | None,
        steps_per_call: int = 1,
    ) -> None:
        self._tokenizer, self._rate = tokenizer, config.mask_rate
        self._special = len(tokenizer.opening) + len(tokenizer.closing)
        order = Order(np.arange(len(views.examples))[:, None], config.batch_size, seed)
        super().__init__(
            LabelledViews(views, Labels(None, None)), order, shards, shapes, steps_per_call
        )

    def _masked_in(self, layout: Layout) -> NDArray:
        words = self.views.lengths[layout.sequences] - self._special
        return np.maximum(1, np.round(self._rate * words)).astype(int)

    def _tokens_read(self, layout: Layout) -> int:
        # `Batch.span_tokens` must have room for the spans' tokens, which `fill` writes, and for the
        # masked tokens, which `_batch` then puts in their place.
        return max(layout.span_tokens, int(self._masked_in(layout).sum()))

    def _weight(self, plan: list[BatchPart]) -> float:
        return 1 / sum(int(self._masked_in(shard.layout).sum()) for shard in plan)

    def _batch(
        self, shard: BatchPart, shape: Shape, weight: float, place: tuple[int, int]
    ) -> TrainBatch:
        layout, random = shard.layout, np.random.RandomState([self.order.seed, *place])
        batch = fill(self.views, layout, shape)
        firsts = layout.row * shape.width + layout.column + len(self._tokenizer.opening)
        words = self.views.lengths[layout.sequences] - self._special
        chosen = [
            first + offset
            for first, length, count in zip(firsts, words, self._masked_in(layout), strict=True)
            for offset in random.permutation(length)[:count]
        ]
        places, weights = (
            np.zeros(shape.span_tokens, np.int32),
            np.zeros(shape.span_tokens, np.float32),
        )
        places[: len(chosen)], weights[: len(chosen)] = chosen, weight
        tokens = batch.tokens.reshape(-1)
        targets, fate = tokens[places], random.rand(len(chosen))
        others = random.randint(self._tokenizer.size, size=len(chosen))
        tokens[chosen] = np.select(
            [fate < 0.8, fate < 0.9], [self._tokenizer.mask, others], tokens[chosen]
        )
        return TrainBatch(batch._replace(span_tokens=places), targets, weights)
