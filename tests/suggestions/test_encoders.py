import numpy as np
import pytest

from humor_jax.suggestions.encoders import Proposer, Span


def test_guesses_and_fluency_are_those_of_transformers(encoders):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoders["bert"])
    model = transformers.AutoModelForMaskedLM.from_pretrained(encoders["bert"])

    def guess(ids, start, stop):
        masked = [*ids[:start], *[tokenizer.mask_token_id] * (stop - start), *ids[stop:]]
        with torch.no_grad():
            return model(torch.tensor([masked])).logits[0, start].log_softmax(0).numpy()

    proposer = Proposer(encoders["bert"])
    spans = [Span("city ", "zebu", " approves budget"), Span("", "city", " council")]
    for span, guesses, fluency in zip(
        spans, proposer.guesses(spans), proposer.fluency(spans), strict=True
    ):
        before = tokenizer(f"Reports say {span.before}").input_ids[:-1]
        own, after = tokenizer(span.words).input_ids[1:-1], tokenizer(span.after).input_ids[1:]
        ids, start, stop = before + own + after, len(before), len(before + own)
        np.testing.assert_allclose(
            guesses, guess([*before, 0, *after], start, start + 1), atol=1e-4
        )
        hidden = [(start - 1, start), *((at, stop) for at in range(start, stop)), (stop, stop + 1)]
        expected = sum(guess(ids, at, end)[ids[at]] for at, end in hidden)
        assert fluency == pytest.approx(expected, abs=1e-3)
