"""Damage to models with no checksums, which therefore reaches every reader."""

import json
import os
import random
import shutil

import pytest
import yaml

from humor_jax import HumorJaxError
from humor_jax.export.model_card import model_card
from humor_jax.files import json_bytes
from humor_jax.runs.stored import open_stored
from tests.support import ROOT

VALUES = [None, True, -1, 10**400, 0.5, float("nan"), "", "..", "\0", "\udc80", "x" * 5000]
VALUES += [[], [[]], [1], {}, {"a": None}]


def with_a_wrong_value(value, draw):
    if not (isinstance(value, dict | list) and value) or draw.random() < 0.15:
        return draw.choice(VALUES)
    value = value.copy()
    key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if draw.random() < 0.15:
        del value[key]
    else:
        value[key] = with_a_wrong_value(value[key], draw)
    return value


def damage(content, suffix, draw):
    place = draw.randrange(len(content))
    match draw.randrange(8), suffix:
        case 0, _:
            return content[:place]
        case 1, _:
            return content[:place] + draw.randbytes(1) + content[place + 1 :]
        case 2, _:
            depth = draw.choice([400, 5000])
            return b'{"a":' * depth + b"1" + b"}" * depth + b"\n"
        case _, ".safetensors":
            end = 8 + int.from_bytes(content[:8], "little")
            header = json.dumps(with_a_wrong_value(json.loads(content[8:end]), draw)).encode()
            return len(header).to_bytes(8, "little") + header + content[end:]
        case _, ".jsonl":
            lines = with_a_wrong_value([json.loads(line) for line in content.splitlines()], draw)
            return f"{json.dumps(lines)[1:-1]}\n".replace("}, {", "}\n{").encode()
        case _, ".yaml":
            return yaml.safe_dump(with_a_wrong_value(yaml.safe_load(content), draw)).encode()
    return json.dumps(with_a_wrong_value(json.loads(content), draw)).encode()


@pytest.mark.parametrize(
    ("name", "rounds"),
    [
        ("export/humor_jax.json", 60),
        ("export/head.safetensors", 20),
        ("ensemble/humor_jax.json", 30),
        ("run/humor_jax.json", 12),
        ("run/summary.json", 12),
        ("run/config.yaml", 12),
        ("run/metrics.jsonl", 8),
    ],
)
def test_damage_gives_a_model_or_our_error(tmp_path, name, rounds):
    path = shutil.copytree(ROOT / "tests/fixtures/v1", tmp_path / "v1") / name
    summary = open_stored(path.parent).summary | {"data": {"kind": "own", "train_rows": 8}}
    content = path.read_bytes() if path.exists() else json_bytes(summary)
    draw, refused = random.Random(name), 0
    for _ in range(rounds * int(os.environ.get("FUZZ", 1))):
        path.write_bytes(damage(content, path.suffix, draw))
        try:
            stored = open_stored(path.parent)
        except HumorJaxError:
            refused += 1
        else:
            assert model_card(stored) and json_bytes(stored.summary)
    assert bool(refused) == (path.name != "metrics.jsonl")
