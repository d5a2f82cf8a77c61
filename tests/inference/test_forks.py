"""In a forked child, whatever would hang raises an error that says what to do."""

import os

import pytest

import humor_jax
from humor_jax.data.sources import SAMPLE
from tests.support import finish, start

HEADLINE = "Senate passes <budget/> bill"
FORK = """
import os, signal, sys
import humor_jax

model = humor_jax.load(sys.argv[2])
if os.fork() == 0:
    signal.alarm(60)
    try:
        model.score(sys.argv[3], "tax")
    except humor_jax.HumorJaxError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
def test_a_forked_child_is_told_what_to_do_and_its_parent_still_scores(runs):
    out, _ = finish(start("score", runs("baseline"), HEADLINE, "nap", prelude=FORK))
    refusal, grade = out.splitlines()
    assert "without --preload" in refusal and grade.endswith("\tnap")


@pytest.mark.parametrize(
    "call",
    [
        lambda model, run, out: model.embed(HEADLINE, "nap"),
        lambda model, run, out: model.explain(HEADLINE, "nap"),
        lambda model, run, out: model.evaluate(),
        lambda model, run, out: model.suggest(HEADLINE),
        lambda model, run, out: model.suggest(HEADLINE, allow_offensive=True),
        lambda model, run, out: model.export(out),
        lambda model, run, out: humor_jax.load(run),
        lambda model, run, out: humor_jax.train("baseline", data=SAMPLE, out=out),
    ],
)
def test_every_other_use_of_jax_is_refused_there_too(call, runs, tmp_path, monkeypatch):
    run = runs("fast")
    model = humor_jax.load(run)
    monkeypatch.setattr(os, "getpid", os.getppid)
    with pytest.raises(humor_jax.HumorJaxError, match=r"^This process was forked"):
        call(model, run, tmp_path / "out")
