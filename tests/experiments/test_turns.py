import sys

from experiments.speed.turns import take_turns
from tests.support import ROOT

_PROGRAM = """
import json, pathlib, sys, time
from experiments.speed.turns import await_turn
log, name, delay = pathlib.Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])
def note(event):
    with log.open("a") as file:
        file.write(f"{name} {event}\\n")
time.sleep(delay)
note("compiled")
await_turn()
note("started")
time.sleep(0.1)
note("ended")
print(json.dumps({"name": name}))
"""


def program(log, name, delay):
    return [sys.executable, "-c", _PROGRAM, str(log), name, str(delay)]


def test_none_is_timed_until_all_have_compiled_and_then_one_at_a_time(tmp_path):
    log = tmp_path / "log"
    results = take_turns([program(log, "a", 0), program(log, "b", 0.5)], None, cwd=ROOT)
    assert list(results) == [{"name": "a"}, {"name": "b"}]
    assert log.read_text().splitlines()[2:] == ["a started", "a ended", "b started", "b ended"]


def test_one_that_fails_or_has_nothing_to_time_does_not_hold_up_the_others(tmp_path):
    others = [[sys.executable, "-c", code] for code in ("exit(3)", "print('{}')")]
    results = take_turns([*others, program(tmp_path / "log", "a", 0)], None, cwd=ROOT)
    assert list(results) == [{"error": "It ended with status 3."}, {}, {"name": "a"}]


def test_one_that_is_late_is_killed(tmp_path):
    log = tmp_path / "log"
    results = take_turns([program(log, "a", 600)], 0.1, cwd=ROOT)
    assert list(results) == [{"error": "The time ran out."}] and not log.exists()
