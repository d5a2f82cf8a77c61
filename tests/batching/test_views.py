from functools import cache

import pytest
import tokenizers

from humor_jax.batching import tokenization
from humor_jax.batching.views import TooLongError, make_views, too_long
from humor_jax.config.schema import ViewsConfig
from humor_jax.data.sources import open_source
from humor_jax.preprocessing import parse_edit, parse_text
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from tests.support import REAL_DATA, needs_data

EDIT_VIEW = ViewsConfig(feature="edit")


def spans_of(encoder, headline, edit, **config):
    """For each view: its tokens, its span's tokens, and its token types."""
    pretrained = HuggingFaceFolder(encoder)
    views = make_views([parse_edit(headline, edit)], ViewsConfig(**config), pretrained.tokenizer)
    found = []
    for sequence, begin, end, start, stop in views.spans[views.examples[0]]:
        ids, types = views.sequence(sequence).tolist(), views.types[views.offsets[sequence] :]
        found.append((ids[begin:end], ids[start:stop], set(types[begin:end].tolist())))
    return found


def text(encoder, ids):
    return tokenizers.Tokenizer.from_file(f"{encoder}/tokenizer.json").decode(ids, False)


def test_the_span_is_found_by_position_and_not_by_its_word(encoders):
    roberta = encoders["roberta"]
    (edit, span, _), (context, mask, _) = spans_of(roberta, "cake for <tax/> cake", "cake")
    assert text(roberta, edit) == "<s>cake for cake cake</s>"
    assert text(roberta, span).strip() == "cake"
    assert text(roberta, context) == "<s>cake for<mask> cake</s>"
    assert text(roberta, mask) == "<mask>"


@pytest.mark.parametrize(
    ("family", "specials"), [("roberta", "<s> <mask>"), ("bert", "[SEP] [MASK]")]
)
def test_typed_special_tokens_stay_text(encoders, family, specials):
    (ids, _, _), _ = spans_of(encoders[family], f"{specials} in <x/>", specials)
    assert min(ids[1:-1]) > 4


def test_markers_in_the_headline_do_not_move_the_span(encoders):
    roberta = encoders["roberta"]
    views = spans_of(roberta, "2 ^ 3 < 9 <says/> 1 ^ 2", "sings", feature="original", marked=True)
    assert [text(roberta, ids) for ids, _, _ in views] == [
        "<s>2 ^ 3 < 9 ^ sings ^ 1 ^ 2</s>",
        "<s>2 ^ 3 < 9 < says < 1 ^ 2</s>",
    ]
    assert [text(roberta, span).strip() for _, span, _ in views] == ["sings", "says"]


@pytest.mark.parametrize(("family", "second"), [("roberta", 0), ("bert", 1), ("distilbert", 0)])
def test_joint_views_are_the_tokenizers_own_pair(encoders, family, second):
    edit, original = spans_of(encoders[family], "a <b/> c", "d", feature="original", joint=True)
    pair = tokenizers.Tokenizer.from_file(f"{encoders[family]}/tokenizer.json").encode(
        "a b c", "a d c"
    )
    assert original[0] + edit[0] == pair.ids
    assert (original[2], edit[2]) == ({0}, {second})
    assert [text(encoders[family], view[1]).strip() for view in (original, edit)] == ["b", "d"]


def test_an_edit_that_the_tokenizer_drops_becomes_unknown(encoders):
    ((_, span, _),) = spans_of(encoders["bert"], "a <b/> c", "\u200d", feature="edit")
    assert text(encoders["bert"], span) == "[UNK]"


def test_too_many_tokens_are_refused_and_never_cut(encoders):
    with pytest.raises(TooLongError, match="the encoder takes 256"):
        spans_of(encoders["roberta"], "~ " * 400 + "<b/>", "c")


def test_a_long_text_is_refused_before_the_later_ones_are_tokenized(encoders, monkeypatch):
    tokenizer, encoded = HuggingFaceFolder(encoders["bert"]).tokenizer, []
    encode = tokenization._encode
    monkeypatch.setattr(
        tokenization, "_encode", lambda how, texts: encode(how, encoded.extend(texts) or texts)
    )
    texts = [parse_text("short"), *(parse_text(f"{n} " + "the " * 20_000) for n in range(50))]
    with pytest.raises(TooLongError, match=r"The text '0 the .* makes 60003 tokens") as refusal:
        make_views(texts, EDIT_VIEW, tokenizer)
    assert refusal.value.edit == texts[1] and len(encoded) <= 3


@pytest.mark.parametrize("family", ["roberta", "bert"])
@pytest.mark.parametrize(
    "config", [EDIT_VIEW, ViewsConfig(), ViewsConfig(feature="original", joint=True, marked=True)]
)
def test_too_long_finds_exactly_what_make_views_refuses(encoders, family, config):
    tokenizer = HuggingFaceFolder(encoders[family]).tokenizer
    fillers = [unit * count for unit in ("~", "~ ", "\u4e2d") for count in range(40, 300, 13)]
    edits, refused = [parse_edit(f"{filler} <b/>", "c") for filler in fillers], {}
    for edit in edits:
        try:
            make_views([edit], config, tokenizer)
        except TooLongError as error:
            refused[edit] = error.reason
    assert 0 < len(refused) < len(edits)
    assert too_long(edits, config, tokenizer) == refused


def whole_view(encoder, edit, max_tokens=None, template="{headline}"):
    """The text of a whole text's sequence, and that of its span."""
    config = ViewsConfig(feature="edit", template=template)
    views = make_views([edit], config, HuggingFaceFolder(encoder).tokenizer, max_tokens)
    (*_, start, stop), ids = views.spans[0], views.tokens.tolist()
    return text(encoder, ids), text(encoder, ids[start:stop])


def test_a_prompt_stands_before_the_span(encoders):
    found = whole_view(encoders["roberta"], parse_text("To get over.", "Why cross?"))
    assert found == ("<s>Why cross?\nTo get over.</s>", "To get over.")


@pytest.mark.parametrize(
    ("max_tokens", "sequence", "span"),
    [
        (9, "1 2 3 4 5", "3 4 5"),
        (5, "1 2 3 4 5", "3 4 5"),
        (4, "2 3 4 5", "3 4 5"),
        (2, "4 5", "4 5"),
    ],
)
def test_max_tokens_keeps_the_end_and_the_template(encoders, max_tokens, sequence, span):
    edit = parse_text("3 4 5", prompt="1 2")
    found = whole_view(encoders["bert"], edit, max_tokens, template="a b {headline} c")
    assert found == (f"[CLS] a b {sequence} c [SEP]", span)


def test_max_tokens_beyond_the_encoders_limit_fills_the_encoder(encoders):
    tokenizer = HuggingFaceFolder(encoders["bert"]).tokenizer
    edits = [parse_text("1 " * 900 + "2")]
    views = make_views(edits, EDIT_VIEW, tokenizer, max_tokens=512)
    assert views.lengths.tolist() == [tokenizer.max_length]
    assert text(encoders["bert"], views.tokens[-3:].tolist()) == "1 2 [SEP]"
    assert not too_long(edits, EDIT_VIEW, tokenizer, max_tokens=512)


@pytest.mark.slow
@needs_data
@pytest.mark.parametrize("name", ["roberta-base", "all-MiniLM-L6-v2"])
def test_every_real_row_gets_the_right_span(name):
    """MiniLM's tokenizer is also BERT's and DistilBERT's."""
    from transformers import AutoTokenizer

    source, pretrained = open_source(REAL_DATA), HuggingFaceFolder.find(name)
    splits = [source.read(task, s) for task in (1, 2) for s in ("train", "funlines", "dev", "test")]
    edits = list({edit for rows in splits for edit in rows.edits})
    theirs = AutoTokenizer.from_pretrained(pretrained.folder)
    backend = theirs.backend_tokenizer

    @cache
    def plain(word):
        return "".join(backend.decode(backend.encode(word).ids).split())

    for feature, column, middles in (
        ("original", 0, [edit.replacement for edit in edits]),
        ("original", 1, [edit.word for edit in edits]),
        ("context", 1, [theirs.mask_token] * len(edits)),
    ):
        views = make_views(edits, ViewsConfig(feature=feature), pretrained.tokenizer)
        texts = [e.before + middle + e.after for e, middle in zip(edits, middles, strict=True)]
        found = views.spans[views.examples[:, column]]
        for ids, middle, reading in zip(theirs(texts).input_ids, middles, found, strict=True):
            assert views.sequence(reading[0]).tolist() == ids
            span = ids[reading[3] : reading[4]]
            if feature == "context":
                assert span == [theirs.mask_token_id]
            else:
                assert "".join(backend.decode(span).split()) == plain(middle)


def test_a_template_frames_each_view_and_its_last_copy_has_the_span(encoders):
    tokenizer = HuggingFaceFolder(encoders["roberta"]).tokenizer
    config = ViewsConfig(
        feature="original", template="{original} | {headline} | {headline} {span}>{edit}"
    )
    views = make_views([parse_edit("a <b/> {original}", "c")], config, tokenizer)
    for span, word in zip(views.spans, "cb", strict=True):
        by_hand = parse_edit(
            f"a b {{original}} | a {word} {{original}} | a <x/> {{original}} b>c", word
        )
        expected = make_views([by_hand], ViewsConfig(feature="edit"), tokenizer)
        assert views.sequence(span[0]).tolist() == expected.tokens.tolist()
        assert span[1:].tolist() == expected.spans[0, 1:].tolist()
