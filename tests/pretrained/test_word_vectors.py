import hashlib
import zipfile

import numpy as np
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.pretrained import hub, word_vectors
from humor_jax.pretrained.word_vectors import WordVectors
from tests.support import small

GLOVE = "cat 1 2\n. . . 3 4\nCat 5 6\ncat 7 8\ndog -1e-1 .5\n"


def vectors_of(table, text):
    ((ids, _),) = table.tokenizer.split([text])
    return table.vectors[ids].tolist()


@pytest.mark.parametrize("form", ["glove", "word2vec", "windows", "zip"])
def test_every_form_gives_the_same_table(form, tmp_path):
    path = tmp_path / "vectors"
    if form == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("glove.txt", GLOVE)
    else:
        forms = {"word2vec": "5 2\n" + GLOVE.replace("\n", " \n")}
        forms["windows"] = "\ufeff" + GLOVE.replace("\n", "\r\n")
        path.write_bytes(forms.get(form, GLOVE).encode())
    table = WordVectors.find(str(path))
    assert isinstance(table.vectors, np.memmap)
    expected = [[1, 2], [5, 6], [0, 0], [-0.1, 0.5]]
    np.testing.assert_allclose(vectors_of(table, "cat Cat, DOG"), expected)


def test_glove_840b_is_checked_and_fetched_once(cache, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "glove.840B.300d.zip", "w") as archive:
        archive.writestr("glove.840B.300d.txt", GLOVE)
    asked = []
    monkeypatch.setattr(hub, "download", lambda name, *_: asked.append(name) or tmp_path)
    with pytest.raises(HumorJaxError, match="sha256"):
        WordVectors.find("glove.840B.300d")
    digest = hashlib.sha256((tmp_path / "glove.840B.300d.zip").read_bytes()).hexdigest()
    monkeypatch.setattr(word_vectors, "GLOVE_SHA256", digest)
    for _ in range(2):
        assert vectors_of(WordVectors.find("glove.840B.300d"), "cat") == [[1, 2]]
    assert asked == ["stanfordnlp/glove"] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no word vectors at"), ("", "holds no"), ("a 1 2\nb 1", "line 2")],
)
def test_missing_or_broken_vectors_are_errors(content, message, tmp_path):
    if content is not None:
        (tmp_path / "v.txt").write_text(content)
    with pytest.raises(HumorJaxError, match=message):
        WordVectors.find(str(tmp_path / "v.txt"))


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("vectors.json", b"[]"),
        ("vectors.json", b'{"rows": "7", "size": 2, "sha256": ""}'),
        ("vectors.f32", bytes(8)),
        ("words.txt", b"cat\n"),
        ("words.txt", b"\xff\n" * 5),
    ],
)
def test_a_damaged_table_names_its_file(file, content, tmp_path):
    (tmp_path / "v.txt").write_text(GLOVE)
    WordVectors.find(str(tmp_path / "v.txt")).save_inputs(tmp_path)
    (tmp_path / file).write_bytes(content)
    with pytest.raises(HumorJaxError, match=f"damaged: {file}"):
        vectors_of(WordVectors.find(str(tmp_path)), "dog")


def test_a_word_unseen_in_training_keeps_its_pretrained_vector(encoders, tmp_path, cli):
    from humor_jax.runs.stored import open_stored

    overrides = small("duluth-cbow", encoders, encoder__frozen=False)
    humor_jax.train("duluth-cbow", out=tmp_path / "run", overrides=overrides)
    cli("export", tmp_path / "run", tmp_path / "export")
    stored = open_stored(tmp_path / "export")
    ((ids, _),) = stored.pretrained.tokenizer.split(["zeppelin nap"])
    assert np.isin(ids, stored.params["encoder.embedding.seen"]).tolist() == [False, True]
    assert stored.params["encoder.embedding.shifts"].any()
    grades = humor_jax.load(tmp_path / "export").score("new <plan/>", ["zeppelin", "qq", "zz"])
    assert grades[0] != grades[1] == grades[2]
