import jax
import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax.batching.packing import Shape, fill, lay_out
from humor_jax.batching.views import Views
from humor_jax.inference import scorer as scoring
from humor_jax.inference.jax_scorer import JaxScorer
from humor_jax.inference.scorers import open_scorer
from humor_jax.inference.shapes import share_out
from humor_jax.runs.feature_cache import MemoryStore
from humor_jax.runs.stored import open_stored
from humor_jax.runtime.devices import Devices
from tests.support import DEV, ROOT, TRAIN, assert_close, finish, start

HEADLINE, FINETUNE = "Senate passes <budget/> bill", "duluth-roberta-finetune"
TOO_LONG = "\u5348 " * 400 + "<a/>"


def random_views(random, count, longest):
    lengths = random.integers(1, longest + 1, count)
    whole = [np.arange(count), 0 * lengths, lengths, 0 * lengths, random.integers(lengths) + 1]
    tokens = np.repeat(np.arange(count), lengths)  # Each says which sequence it is of.
    return Views(tokens, 0 * tokens, np.cumsum([0, *lengths]), np.stack(whole, 1), None)


@pytest.mark.parametrize("seed", range(40))
def test_every_item_is_in_one_call_with_all_its_own_tokens(seed):
    random = np.random.default_rng(seed)
    views = random_views(random, random.choice([2, 9, 300]), random.choice([5, 30, 64, 3000]))
    items = random.integers(len(views.spans), size=(random.choice([1, 4, 200]), 1 + seed % 2))
    devices = Devices.choose(int(random.choice([1, 3])))
    shape, shares = share_out(views, items, devices)
    assert len(shares) % len(devices) == 0
    assert sorted(np.concatenate([own for own, _ in shares])) == list(range(len(items)))
    for own, layout in shares:
        batch = fill(views, layout, shape)
        for sequence, (row, begin, end, _, _) in zip(items[own].ravel(), batch.spans, strict=False):
            assert batch.tokens[row, begin:end].tolist() == [sequence] * views.lengths[sequence]


def test_calls_of_every_size_give_what_the_model_does_on_unpacked_rows(runs):
    stored = open_stored(runs(FINETUNE))
    scorer, edits = open_scorer(stored), TRAIN.edits
    views = scorer.tokenize(edits)
    layout = lay_out(views, views.examples.ravel(), None)
    shape = Shape(layout.rows, views.lengths.max(), len(layout.spans), layout.span_tokens)
    expected = jax.jit(stored.model)(stored.params, fill(views, layout, shape))[:, 0].clip(0, 3)
    shortest = views.lengths[views.spans[views.examples, 0]].sum(1).argmin()
    assert views.lengths[views.spans[views.examples[shortest], 0]].sum() <= 64  # One row's worth.
    for chosen in [shortest], range(len(edits)):
        assert_close(scorer.grades([edits[i] for i in chosen]), expected[np.array(chosen)])


def test_a_stored_stablehlo_export_gets_the_grades_of_its_own_program():
    folder = ROOT / "tests/fixtures/v1/stablehlo"
    stored = open_stored(folder)
    scorer, edits = open_scorer(stored), DEV.edits[:4]
    views = scorer.tokenize(edits)
    bounds = views.spans[views.examples]
    tokens = np.zeros((*views.examples.shape, views.lengths.max()), np.int32)
    for view in np.ndindex(views.examples.shape):
        sequence = views.sequence(bounds[view][0])
        tokens[view][: len(sequence)], bounds[view][0] = sequence, len(sequence)
    program = jax.export.deserialize(bytearray((folder / "scoring.stablehlo").read_bytes()))
    assert_close(scorer.grades(edits), program.call(stored.params, tokens, 0 * tokens, bounds))


def test_a_frozen_encoder_in_a_stablehlo_export_needs_no_checkpoint(runs, tmp_path):
    humor_jax.load(runs("fast")).export(tmp_path / "export", "stablehlo")
    run, export = (open_scorer(open_stored(path)) for path in (runs("fast"), tmp_path / "export"))
    assert_close(export.grades(DEV.edits, MemoryStore()), run.grades(DEV.edits))
    assert run.frozen_encoders() and not export.frozen_encoders()


@pytest.mark.parametrize("method", ["score", "describe", "embed", "rank"])
def test_an_edit_with_too_many_tokens_is_named_by_its_position(method, runs):
    call = getattr(humor_jax.load(runs(FINETUNE)), method)
    with pytest.raises(humor_jax.HumorJaxError, match=r"^Edit 3: .* tokens"):
        call([HEADLINE, HEADLINE, TOO_LONG], ["nap", "nap", "tax"])


def test_a_long_row_in_the_last_chunk_is_named_before_any_row_is_graded(runs, monkeypatch):
    model = humor_jax.load(runs(FINETUNE))
    frame = pd.DataFrame({"original": [HEADLINE] * 29 + [TOO_LONG], "edit": range(30)})
    monkeypatch.setattr(scoring, "CHUNK", 10)
    monkeypatch.setattr(JaxScorer, "compute", lambda *_: pytest.fail("A chunk was graded."))
    with pytest.raises(humor_jax.HumorJaxError, match=r"row 30: .* tokens"):
        model.predict(frame)


@pytest.mark.slow
def test_scoring_an_export_imports_nothing_that_only_other_jobs_need(runs, tmp_path):
    humor_jax.load(runs(FINETUNE)).export(tmp_path / "export")
    # Optax cannot be among them, since Flax imports it.
    names = ["orbax", "tensorboardX", "scipy", "pandas", "humor_jax.training"]
    names += ["humor_jax.suggestions", "humor_jax.analysis", "humor_jax.export"]
    blocked = f"import sys; sys.modules.update(dict.fromkeys({names}))"
    out, _ = finish(start("score", tmp_path / "export", "a <b/>", "nap", prelude=blocked))
    assert out.endswith("\tnap\n")
