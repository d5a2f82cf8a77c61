import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from humor_jax.batching.batch import Labels
from humor_jax.batching.buckets import Buckets
from humor_jax.batching.feeds import LabelledViews, Shards, TokenFeed
from humor_jax.batching.masking import MaskingFeed, original_headlines
from humor_jax.batching.order import Order, headline_pairs
from humor_jax.batching.packing import pack
from humor_jax.batching.views import make_views
from humor_jax.config.schema import AdaptConfig, ViewsConfig
from humor_jax.data.sources import open_source
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from tests.support import REAL_DATA, TRAIN, needs_data


@given(st.lists(st.integers(1, 64), max_size=80))
def test_packing_loses_nothing_and_overlaps_nothing(lengths):
    rows, columns = pack(np.array(lengths, int), 64)
    taken = np.zeros((len(lengths), 64), int)
    for row, column, length in zip(rows, columns, lengths, strict=True):
        taken[row, column : column + length] += 1
    assert taken.sum() == sum(lengths) and taken.max(initial=0) <= 1
    # No two rows are so empty that one would have done.
    assert ((taken.sum(1) > 0) & (taken.sum(1) <= 32)).sum() <= 1


def test_batches_of_headlines_almost_always_fill_the_fewest_rows():
    batches = np.random.default_rng(0).gamma(13, 1.3, (200, 64)).clip(6, 49).astype(int)
    extra = [pack(lengths, 64)[0].max() + 1 - np.ceil(lengths.sum() / 64) for lengths in batches]
    assert np.mean(extra) < 0.05


@given(st.lists(st.integers(1, 40), min_size=1), st.integers(1, 5), st.integers(1, 500))
def test_buckets_are_few_and_fit_any_need(needs, count, need):
    buckets = Buckets(needs, count)
    assert len({buckets.fit(n) for n in needs}) <= count
    assert buckets.fit(need) >= need


def test_an_epoch_takes_every_row_once_and_keeps_pairs_together():
    order = Order(np.arange(20).reshape(10, 2), 4, seed=1)
    epochs = [np.concatenate([order.batch(3 * e + i).ravel() for i in range(3)]) for e in (0, 1)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(20))
    assert list(epochs[0]) != list(epochs[1])
    assert (epochs[0][1::2] == epochs[0][::2] + 1).all()
    assert list(Order(np.arange(20).reshape(10, 2), 4, seed=1).batch(4).ravel()) == list(
        epochs[1][8:16]
    )


def test_a_headlines_edits_are_paired_in_a_ring():
    pairs = headline_pairs(np.array([0, 1, 0, 2, 0, 2]))
    assert pairs.tolist() == [[0, 2], [2, 4], [4, 0], [1, 1], [3, 5], [5, 3]]


def feed_of(rows, encoder, shards, shapes=5):
    tokenizer = HuggingFaceFolder.find(encoder).tokenizer
    views = make_views(rows.edits, ViewsConfig(feature="original"), tokenizer)
    examples = LabelledViews(views, Labels(np.arange(len(rows)), rows.sources))
    return TokenFeed(examples, Order(np.arange(len(rows))[:, None], 32, seed=1), shards, shapes)


def test_a_batch_holds_its_examples_views_and_spans(encoders):
    feed = feed_of(TRAIN, encoders["roberta"], Shards(3, (0, 1, 2)))
    call, views, seen = feed(range(1)), feed.views, []
    for device in range(3):
        batch = call.inputs._make(a if a is None else a[device, 0, 0] for a in call.inputs)
        edits = call.labels.grades[device, 0, 0, :, 0][call.weights[device, 0, 0] > 0]
        seen += edits.tolist()
        for slot, (sequence, _, _, a, b) in enumerate(views.spans[views.examples[edits].ravel()]):
            row, begin, end, _, _ = batch.spans[slot]
            assert list(batch.tokens[row, begin:end]) == list(views.sequence(sequence))
            assert list(batch.positions[row, begin:end]) == list(range(end - begin))
            assert (batch.segments == batch.segments[row, begin]).sum() == end - begin
            picked = batch.tokens.ravel()[batch.span_tokens[batch.span_ids == slot]]
            assert list(picked) == list(views.sequence(sequence)[a:b])
    assert sorted(seen) == sorted(feed.order.batch(0).ravel())


def test_a_process_prepares_only_its_own_share(encoders):
    whole = feed_of(TRAIN, encoders["roberta"], Shards(2, (0, 1)))(range(3, 4))
    second = feed_of(TRAIN, encoders["roberta"], Shards(2, (1,)))(range(3, 4))
    np.testing.assert_array_equal(second.inputs.tokens, whole.inputs.tokens[1:])


@needs_data
def test_a_real_run_has_a_handful_of_full_shapes():
    feed = feed_of(open_source(REAL_DATA).read(1, "train"), "roberta-base", Shards())
    steps = range(3 * feed.order.steps_per_epoch)
    plans = [(feed.shape(range(step, step + 1)), feed.plan(step)) for step in steps]
    real = sum(feed.views.lengths[shard.layout.sequences].sum() for _, (shard,) in plans)
    assert len({shape for shape, _ in plans}) <= 5
    assert real / sum(shape.rows * shape.width for shape, _ in plans) >= 0.95


def test_masking_is_80_10_10_of_15_percent(encoders):
    tokenizer = HuggingFaceFolder(encoders["roberta"]).tokenizer
    feed = MaskingFeed(
        original_headlines(TRAIN.edits, tokenizer),
        tokenizer,
        AdaptConfig(batch_size=40),
        0,
        Shards(),
        1,
    )
    shown, targets = [], []
    for step in range(40):
        call = feed(range(step, step + 1))
        real = call.weights.ravel() > 0
        assert call.weights.sum() == pytest.approx(1)
        shown += call.inputs.tokens.ravel()[call.inputs.span_tokens.ravel()[real]].tolist()
        targets += call.labels.ravel()[real].tolist()
    shown, targets = np.array(shown), np.array(targets)
    assert len(targets) / 40 / (feed.views.lengths - 2).sum() == pytest.approx(0.15, abs=0.01)
    assert (shown == tokenizer.mask).mean() == pytest.approx(0.8, abs=0.02)
    assert (shown == targets).mean() == pytest.approx(0.1, abs=0.02)
    assert targets.min() > 4
