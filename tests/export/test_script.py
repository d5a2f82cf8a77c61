"""The score.py that an ONNX export carries, against `humor-jax predict`."""

import ast
import io
import json
import os
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import humor_jax
from humor_jax import HumorJaxError
from humor_jax.api.exports import export
from humor_jax.api.predictions import predict_files
from humor_jax.export.script import script_source
from humor_jax.runs.stored import StoredEnsemble, open_stored
from tests.export.models import DATA, FRAME, MODELS, TEXTS
from tests.export.variants import variants_of
from tests.support import ROOT, assert_close

IDS = [f"0{n} \u00e9" for n in range(8)]
PAIRS = FRAME.add_suffix("1").join(FRAME[::-1].reset_index(drop=True).add_suffix("2"))


@pytest.fixture
def script(monkeypatch, capsys):
    """Runs an export's score.py on some bytes, which it gets as its standard input."""

    def run(folder, content, *options):
        stream = io.BytesIO(content) if isinstance(content, bytes) else content
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=stream))
        monkeypatch.setattr(sys, "argv", ["score.py", "-", *options])
        capsys.readouterr()
        try:
            runpy.run_path(str(folder / "score.py"), run_name="__main__")
            refusal = None
        except SystemExit as stop:
            refusal = stop.code
        return SimpleNamespace(refusal=refusal, **capsys.readouterr()._asdict())

    return run


@pytest.fixture
def predict(tmp_path):
    """What `humor-jax predict` prints for some bytes, or None if it refuses them."""

    def run(folder, content, skip_bad_rows=False):
        (tmp_path / "rows").write_bytes(content)
        options = {"interval": False, "keep": False, "precision": "float32", "force": False}
        try:
            files = [tmp_path / "rows"]
            return predict_files(str(folder), files, None, skip_bad_rows=skip_bad_rows, **options)
        except HumorJaxError:
            return None

    return run


def assert_same_answers(printed, expected, name=""):
    """Grades may differ in their last digit, since the two batch their rows differently."""
    assert expected is not None, f"predict refuses {name}"
    ours, theirs = (pd.read_csv(io.StringIO(t), dtype=str) for t in (printed, expected.decode()))
    assert list(ours) == list(theirs) and ours.id.tolist() == theirs.id.tolist(), name
    grades = [frame.pred.astype(float) for frame in (ours, theirs)]
    np.testing.assert_allclose(*grades, rtol=1e-6, atol=2e-6, err_msg=name)


@pytest.mark.parametrize(
    ("model", "frame", "text_column"),
    [
        ("roberta", FRAME.assign(id=IDS), "original"),
        ("distilbert", FRAME[["edit", "original"]], "original"),
        ("texts", TEXTS[["prompt", "text"]], "text"),
        ("texts", TEXTS[["text"]], "text"),
    ],
    ids=["edits-with-ids-and-features", "edits", "texts-with-prompts", "one-column"],
)
def test_any_file_gets_predicts_answer_or_a_refusal(
    model, frame, text_column, exported, script, predict
):
    _, folder = exported(model)
    readable, others = variants_of(frame, text_column)
    for name, content in (readable | others).items():
        ran = script(folder, content)
        assert not (ran.refusal and name in readable), f"{name}: {ran.refusal}"
        if ran.refusal:
            assert ran.refusal.startswith("Could not grade standard input: "), name
        else:
            assert_same_answers(ran.out, predict(folder, content), name)


def chat(*contents):
    return [{"role": "user", "content": content} for content in contents]


def json_lines(*records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize(
    ("model", "content"),
    [
        ("roberta", PAIRS.to_csv(index=False)),
        ("distilbert", "original1,edit1,original2,edit2\na <b/>,c,a <b/>,c"),
        ("distilbert", "original,edit\nA <b/> d.,a cat d\nSenate<br/>naps <now/>,a pie"),
        ("distilbert", "original,edited\nthe cat naps,the dog naps"),
        ("distilbert", '{"id": 1.10, "original": "a <b/>", "edit": true}'),
        ("texts", "prompt,chosen,rejected\nwhy,a cat,a dog\nwhy,a dog,a cat\n,same,same"),
        ("texts", json_lines({"text": "a cat"}, {"text": "a cat", "prompt": "why"})),
        ("texts", json_lines({"text": chat("why", "a cat"), "prompt": chat("go on")})),
        ("texts", json_lines({"chosen": chat("why", "a cat"), "rejected": chat("why", "pie")})),
        ("texts", "3\ta cat, he said\n5\ta dog\teats\n"),
        ("texts", "3\tcall, text, or write\n5\twell, no, thanks\n"),
        ("texts", '3,a cat\n5,"a dog, he said"\n'),
    ],
)
def test_every_form_of_row_gets_predicts_answer(model, content, exported, script, predict):
    _, folder = exported(model)
    ran = script(folder, content.encode())
    assert not ran.refusal
    assert_same_answers(ran.out, predict(folder, content.encode()))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"original,edit\na <b/>,c\na b,c", "line 3: the headline has no span"),
        (b"original,edit\na <b/>,", "line 2: the edit is empty"),
        (b"original,edit\na <b/>, said c,d", "line 2: it has more cells"),
        (b'original,edit\n"a <b/>,c\nd <e/>,f', "a quote on line 2 is not closed. Save it as"),
        (b"original,word\na <b/>,c", "no column edit. Its columns are: original, word"),
        (b"original,edit\ncaf\xe9 <b/>,c", "line 2 is not UTF-8 text. Save it as"),
        (b"id,original,edit\n1,a <b/>,c\n1,a <b/>,d", "line 3: the id 1 is also on line 2"),
        (b"original,edit\n" + b"a " * 70 + b"<b/>,c", "line 2: the headline 'a a"),
        (b"", "no row"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(content, message, exported, script):
    assert message in script(exported("distilbert")[1], content).refusal


def test_bad_rows_are_skipped_and_listed_as_predict_does(exported, script, predict):
    rows = ["a <b/>,c", "no span,c", '"a" <b/>,c', "a <b/>,c,d", "a " * 70 + "<b/>,c", "e <f/>,g"]
    content, (_, folder) = "\n".join(["original,edit", *rows]).encode(), exported("distilbert")
    ran = script(folder, content, "--skip-bad-rows")
    assert not ran.refusal and [line[:2] for line in ran.out.split()] == ["id", "1,", "6,"]
    assert_same_answers(ran.out, predict(folder, content, skip_bad_rows=True))
    listed = [line.split(":")[0] for line in ran.err.splitlines()]
    assert listed == [f"Skipped standard input, line {n}" for n in (3, 4, 5, 6)]


def test_rows_are_printed_before_the_file_has_been_read(exported, script, capsys):
    printed_early = []

    class Watched(io.BytesIO):
        def read1(self, size):
            if self.tell() > len(content) / 2 and not printed_early:
                printed_early.append(capsys.readouterr().out)
            return super().read1(size)

    content = b"original,edit\n" + b"Senate passes <tax/> bill,nap\n" * 2000
    ran = script(exported("distilbert")[1], Watched(content))
    assert printed_early[0].count("\n") > 500
    assert (printed_early[0] + ran.out).count("\n") == 2001


@pytest.mark.parametrize("name", ["model.onnx.data", "tokenizer.json", "humor_jax.json"])
@pytest.mark.parametrize("keeps_size", [True, False])
def test_a_damaged_export_is_refused(name, keeps_size, exported, script, tmp_path):
    folder = shutil.copytree(exported("distilbert")[1], tmp_path / "export")
    content = (folder / name).read_bytes()
    half = len(content) // 2
    (folder / name).write_bytes(content[:half] + bytes(len(content) - half) * keeps_size)
    ran = script(folder, b"original,edit\na <b/>,c")
    assert name in ran.refusal and "damaged" in ran.refusal and not ran.out


def test_an_application_can_import_the_script_from_anywhere(exported, tmp_path):
    _, folder = exported("distilbert")
    score = SimpleNamespace(**runpy.run_path(shutil.copy(folder / "score.py", tmp_path)))
    model, edit = score.Model(folder), score.parse("Senate passes <tax/> bill", "nap")
    expected = humor_jax.load(folder).score("Senate passes <tax/> bill", "nap")
    assert_close(model.grades([edit]), expected)
    assert_close(model.grades([("Senate passes ", "tax", " bill", "nap")]), expected)
    inputs = score.padded([model.views(edit)])
    wanted = {argument.name: inputs[argument.name] for argument in model.session.get_inputs()}
    assert_close(model.session.run(["grades"], wanted)[0], expected)


def test_no_two_modules_of_the_script_define_one_name():
    names = Counter()
    for statement in ast.parse(script_source()).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names[statement.name] += 1
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            names.update({node.id for node in nodes if isinstance(node.ctx, ast.Store)})
    assert names["Model"] == 1 and [name for name, count in names.items() if count > 1] == []


def test_an_ensembles_script_needs_only_its_three_packages(exported, tmp_path):
    members = {"tuned": exported("roberta")[0], "kernel": open_stored(exported("modernbert")[1])}
    weights = {"kernel": 0.5, "tuned": 0.3}
    summary = {"dev": {"rmse": 0.5}, "weights": weights, "bias": 0.2}
    export(StoredEnsemble.of(summary, members.get), tmp_path / "out", "onnx", data=DATA)
    kernel, tuned = (
        humor_jax.load(exported(name)[1]).predict(FRAME).pred.to_numpy()
        for name in ("modernbert", "roberta")
    )
    expected = 0.2 + 0.5 * kernel + 0.3 * tuned
    assert_close(humor_jax.load(tmp_path / "out").predict(FRAME).pred.to_numpy(), expected)

    for name in "humor_jax", "jax", "torch", "transformers", "pandas", "onnx", "safetensors":
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, tmp_path / "out/score.py", tmp_path / "rows.csv"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    answers = pd.read_csv(io.BytesIO(printed))
    assert list(answers) == ["id", "pred"] and answers.id.tolist() == list(range(1, 9))
    assert_close(answers.pred.to_numpy(), expected)


@pytest.mark.skipif(
    "HUMOR_JAX_TOKENIZERS_1" not in os.environ,
    reason="HUMOR_JAX_TOKENIZERS_1 does not name a folder in which tokenizers 1 is installed",
)
@pytest.mark.parametrize("name", [*MODELS, "texts"])
def test_the_script_gives_the_same_grades_with_tokenizers_1(name, exported, predict):
    """The package itself needs version 0, so the script runs in a process that finds version 1."""
    _, folder = exported(name)
    content = (TEXTS if name == "texts" else FRAME).to_csv(index=False).encode()
    code = "import tokenizers, score; assert tokenizers.__version__ >= '1'; score.main()"
    path = os.pathsep.join([os.environ["HUMOR_JAX_TOKENIZERS_1"], str(folder)])
    command, environment = [sys.executable, "-Bc", code, "-"], os.environ | {"PYTHONPATH": path}
    printed = subprocess.check_output(command, input=content, env=environment)
    assert_same_answers(printed.decode(), predict(folder, content))


def test_an_export_of_an_earlier_release_opens_and_its_copy_gets_todays_script(script, tmp_path):
    """Commit 2cba0c0 wrote the fixture, and its own score.py printed the grades."""
    pytest.importorskip("onnxruntime")
    old = ROOT / "tests/fixtures/v3/served/onnx"
    printed, rows = (old.with_name("onnx-grades.csv")).read_bytes(), FRAME.to_csv(index=False)
    model = humor_jax.load(old)
    assert_close(model.predict(FRAME).pred.to_numpy(), pd.read_csv(io.BytesIO(printed)).pred.values)
    model.export(tmp_path / "copy")
    assert_same_answers(script(tmp_path / "copy", rows.encode()).out, printed)
