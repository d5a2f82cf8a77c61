"""Each command in the manual's table of data sets runs on a made-up file of that set's form."""

import gzip
import json
import re
import shlex
from itertools import product
from pathlib import Path

import pandas as pd
import pytest

from tests.support import ROOT, as_arguments, small

WHO = ["the mayor", "my dentist", "a banker", "our coach", "the senator", "a pilot"]
WHAT = ["opens", "paints", "sells", "bans", "loses"]
FUNNY, DULL = (
    [f"{who} {what} {thing}" for who, what in product(WHO, WHAT)]
    for thing in ("a dancing pickle", "the tax report")
)
ROWS = [(text, text in FUNNY) for text in FUNNY + DULL]


def csv(columns, rows, **options):
    return pd.DataFrame(rows, columns=columns).to_csv(index=False, **options)


def tsv(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def chat(*contents):
    return [{"role": "user", "content": content} for content in contents]


def rjokes(rows):
    return gzip.compress(tsv((5 * f, f'"Hey," {text}\tThe end') for text, f in rows).encode())


# For each data set: its files, the metric that its target has, and what is left out.
SETS = {
    "ColBERT": ({"dataset.csv": csv(["text", "humor"], ROWS)}, "f1", {}),
    "HAHA": (
        {
            "haha_2019_train.csv": csv(
                ["id", "text", "is_humor"], [(i, t, int(f)) for i, (t, f) in enumerate(ROWS)]
            )
        },
        "f1",
        {},
    ),
    "HaHackathon": (
        {
            "hahackathon/train.csv": csv(
                ["text", "humor_rating"], [*((t, 1 + 2 * f) for t, f in ROWS), ("no", "")]
            )
        },
        "rmse",
        {"ungraded": 1},
    ),
    "Pun of the Day": (
        {"puns_pos_neg_data.csv": csv(["label", "text"], [(2 * f - 1, t) for t, f in ROWS])},
        "f1",
        {},
    ),
    "rJokes": (
        {
            "rJokesData/data/train.tsv.gz": rjokes([*ROWS[::2], ("the " * 600, True)]),
            "rJokesData/data/dev.tsv.gz": rjokes(ROWS[1::2]),
        },
        "rmse",
        {"too_long": 1},
    ),
    "stupidstuff": (
        {
            "stupidstuff.json": json.dumps(
                [
                    {"body": text, "category": "Food", "id": i, "rating": 1.5 + 2 * f}
                    for i, (text, f) in enumerate([*ROWS, ("", False)])
                ],
                indent=4,
            )
        },
        "rmse",
        {"empty_text": 1},
    ),
    "New Yorker": (
        {
            "summaries/559_Random.csv": csv(
                ["rank", "caption", "mean", "votes"],
                [(0, "", 1.0, 9), *((1, text + "\n", 1.1 + f / 2, 9) for text, f in ROWS)],
            )
        },
        "rmse",
        {"empty_text": 1},
    ),
    "Unfun": (
        {
            "pairs_with_ratings.tsv": tsv(
                [("uid", "original_id", "id", "original_title", "title", "rating")]
                + [
                    ("guest", 1, i, FUNNY[0], text, rating)
                    for i, (text, f) in enumerate(ROWS)
                    for rating in (0.7 * f, 0.7 * f + 0.2, "NULL")
                ]
            )
        },
        "rmse",
        {"ungraded": 60, "repeated": 60},
    ),
    "#HashtagWars": (
        {
            "tweets.tsv": tsv(
                (7 * 10**17 + i, f"{t} #Tag", f + (i == 0)) for i, (t, f) in enumerate(ROWS)
            )
        },
        "rmse",
        {},
    ),
    "TRL's pairs": (
        {
            "pairs.jsonl": lines(
                {"chosen": chat("A joke?", a), "rejected": chat("A joke?", b)}
                for a, b in zip(FUNNY, DULL, strict=True)
            )
        },
        "accuracy",
        {},
    ),
    "TRL's unpaired": (
        {
            "unpaired.jsonl": lines(
                {"prompt": chat("A joke?"), "completion": chat(t), "label": f} for t, f in ROWS
            )
        },
        "f1",
        {},
    ),
}
COMMANDS = dict(
    re.findall(
        r"(?m)^\| ([^|]+) \|.*`humor-jax (train .*?)` \|$", (ROOT / "docs/texts.md").read_text()
    )
)


def test_every_command_has_its_file():
    assert len(COMMANDS) == len(SETS)


@pytest.mark.parametrize("name", SETS)
def test_the_command_trains(name, encoders, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files, metric, left_out = SETS[name]
    for path, content in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    (command,) = (command for title, command in COMMANDS.items() if name in title)
    tiny = as_arguments(small("jokes", encoders) | {"kernel.ridges": [0.2]})
    printed = cli(*shlex.split(command), *tiny, "--out", "run")

    summary = json.loads(Path("run/summary.json").read_text())
    assert metric in summary["dev"] and summary["data"]["left_out"] == left_out
    assert summary["dev"].get("accuracy", summary["dev"].get("pearson")) > 0.7
    assert printed.err.count("The target is") == 1
