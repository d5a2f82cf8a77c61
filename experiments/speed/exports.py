"""Time a model's exports beside PyTorch on this machine's CPU. Run nothing else meanwhile.

    humor-jax export RUN out/onnx --format onnx
    humor-jax export RUN out/int8 --format onnx --int8
    humor-jax export STUDENT out/student --format onnx --int8
    python -m experiments.speed.exports RUN out/onnx out/int8 out/student

STUDENT is a small model from `humor-jax distill`. It is timed beside the larger model RUN.

PyTorch runs RUN's model in float32, from text to grades. It encodes each distinct sequence once,
sorted by length, with SDPA. For one edit it runs eagerly. For the dev file it runs in whichever of
three forms is fastest on a sample: eager, with weights packed for oneDNN, or compiled.
"""

import argparse
import copy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch.utils.mkldnn import MkldnnLinear

import humor_jax
from experiments import RESULTS, ROOT
from experiments.speed import commands
from humor_jax.batching.views import make_views
from humor_jax.data.sources import open_source
from humor_jax.export.in_torch.graph import Grader
from humor_jax.files import write_json
from humor_jax.inference.standalone import model as standalone
from humor_jax.runs.stored import open_stored
from humor_jax.runtime import host

SEQUENCES_PER_CALL, SAMPLE = 64, 128
EXPORTS = ("onnx", "int8", "student")


def in_pytorch(grader, stored):
    """Return a function that grades a list of edits with the PyTorch model `grader`."""

    @torch.inference_mode()
    def grades(edits):
        views = make_views(edits, stored.config.views, stored.pretrained.tokenizer)
        by_length, vectors, places = np.argsort(views.lengths), [], []
        for first in range(0, len(by_length), SEQUENCES_PER_CALL):
            rows = np.sort(by_length[first : first + SEQUENCES_PER_CALL])
            column = np.arange(views.lengths[rows].max())
            mask = column < views.lengths[rows, None]
            at = (views.offsets[rows, None] + column) * mask
            places.append(np.flatnonzero(np.isin(views.spans[:, 0], rows)))
            spans = views.spans[places[-1]]
            spans[:, 0] = np.searchsorted(rows, spans[:, 0])
            inputs = views.tokens[at], views.types[at], mask, spans
            vectors.append(grader.read(*(torch.from_numpy(x.astype(np.int64)) for x in inputs)))
        chosen = np.argsort(np.concatenate(places))[views.examples]
        each_view = torch.cat(vectors)[torch.from_numpy(chosen)].unbind(1)
        return grader.grade(list(each_view), None)[0].clamp(0, 3).numpy()

    return grades


def tuned_forms(grader):
    """Return three forms of the PyTorch model: eager, packed for oneDNN, and compiled."""
    packed, compiled = copy.deepcopy(grader), copy.deepcopy(grader)
    for name, layer in list(packed.encoder.named_modules()):
        if isinstance(layer, torch.nn.Linear):
            packed.encoder.set_submodule(name, MkldnnLinear(layer, torch.float32))
    layers = next(m for m in compiled.encoder.modules() if isinstance(m, torch.nn.ModuleList))
    for layer in layers:  # One compilation serves every layer and every shape.
        layer.forward = torch.compile(layer.forward, dynamic=True)
    return {"eager": grader, "oneDNN": packed, "compiled": compiled}


def take_turns(systems, rounds):
    """Time the systems in turn. Return each one's median seconds for a call, and its last result.

    A round is a list of arguments, which one system works through before the next begins.
    """
    seconds, results = {name: [] for name in systems}, {}
    for number, arguments in enumerate(rounds):
        for name in sorted(systems, reverse=number % 2):  # They take turns to go first.
            for argument in arguments:
                started = time.perf_counter()
                results[name] = systems[name](argument)
                seconds[name].append(time.perf_counter() - started)
    return {name: median(seconds[name]) for name in systems}, results


def grade_one(export, edit):
    return export.grades([standalone.parse(edit.marked, edit.replacement)])


def time_one_edit(options, eager, edits):
    model = humor_jax.load(options.run, warm=True)
    systems = {
        "pytorch": lambda edit: eager([edit]),
        "Model.score": lambda edit: model.score(edit.marked, edit.replacement),
    }
    for name in EXPORTS:
        systems[name] = partial(grade_one, standalone.Model(getattr(options, name)))
    take_turns(systems, [edits[-5:]])
    seconds, grades = take_turns(systems, [edits[i : i + 20] for i in range(0, options.calls, 20)])
    for name in "pytorch", "onnx":
        np.testing.assert_allclose(grades[name], grades["Model.score"], atol=1e-4)
    return seconds


def time_file(options, forms, dev):
    take_turns(forms, [[dev.edits[:SAMPLE]]])
    sample, _ = take_turns(forms, [[dev.edits[:SAMPLE]]])
    best = min(sample, key=sample.get)
    systems = {"pytorch": forms[best]}
    for name in "int8", "student":
        systems[name] = standalone.Model(getattr(options, name)).grades
    seconds, grades = take_turns(systems, [[dev.edits]] * options.passes)
    rmse = {name: dev.evaluate(grades[name])["rmse"] for name in systems}
    return seconds | {"pytorch_form": best, "sample": sample, "rmse": rmse, "edits": len(dev.edits)}


def time_first_grade(options, dev, scratch):
    """Time whole processes that grade one edit, with the caches already warm."""
    edit, file = dev.edits[0], scratch / "one.csv"
    commands.write_rows(file, dev, 1)
    lines = {
        "humor-jax score": commands.python(
            "humor_jax", "score", options.run, edit.marked, edit.replacement
        ),
        "score.py": [sys.executable, options.onnx / "score.py", file],
        "score.py, int8": [sys.executable, options.int8 / "score.py", file],
        "score.py, student": [sys.executable, options.student / "score.py", file],
    }
    systems = {
        name: lambda _, line=line: subprocess.run(line, cwd=ROOT, capture_output=True, check=True)
        for name, line in lines.items()
    }
    take_turns(systems, [[None]])
    return take_turns(systems, [[None]] * options.starts)[0]


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in "run", *EXPORTS:
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--calls", type=int, default=100, help="how many single edits to time")
    parser.add_argument("--passes", type=int, default=3, help="how often to grade the dev file")
    parser.add_argument("--starts", type=int, default=3, help="how often to start each command")
    parser.add_argument("--rows", type=int, help="how many dev rows to grade; default: all")
    parser.add_argument("--out", type=Path, help="default: experiments/results/exports-RUN.json")
    options = parser.parse_args()

    host.prepare()
    stored, dev = open_stored(options.run), open_source(None).read(1, "dev")
    dev = dev.take(np.arange(len(dev))[: options.rows])
    if stored.models != [stored] or stored.config.features:
        parser.error("RUN must be one model, without data.features")
    if stored.model.as_far_as_read() != stored.model:
        parser.error("RUN's head leaves layers unread, which only PyTorch would compute")
    with tempfile.TemporaryDirectory() as scratch:
        first_grade = time_first_grade(options, dev, Path(scratch))
        grader = Grader(stored, Path(scratch), attention="sdpa")
        one_edit = time_one_edit(options, in_pytorch(grader, stored), dev.edits)
        forms = {name: in_pytorch(form, stored) for name, form in tuned_forms(grader).items()}
        file = time_file(options, forms, dev)

    speed_ups = {
        "One edit, Model.score over PyTorch eager": one_edit["pytorch"] / one_edit["Model.score"],
        "One edit, ONNX over PyTorch eager": one_edit["pytorch"] / one_edit["onnx"],
        "The dev file, int8 over tuned PyTorch": file["pytorch"] / file["int8"],
        "One edit, the student over PyTorch eager": one_edit["pytorch"] / one_edit["student"],
        "The dev file, the student over int8": file["int8"] / file["student"],
        "First grade, score.py over humor-jax score": (
            first_grade["humor-jax score"] / first_grade["score.py"]
        ),
    }
    versions = {"torch": torch.__version__, "onnxruntime": standalone.onnxruntime.__version__}
    log = {
        "encoder": Path(stored.config.encoder.name).name,
        "head": stored.config.head.kind,
        "views": stored.config.views.names,
        "student_encoder": Path(open_stored(options.student).config.encoder.name).name,
        "megabytes": {name: megabytes(getattr(options, name)) for name in EXPORTS},
        "hardware": host.hardware(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "vnni": "vnni" in Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else None,
        "versions": host.versions() | versions,
        "seconds": {"one_edit": one_edit, "dev_file": file, "first_grade": first_grade},
        "speed_ups": speed_ups,
    }
    write_json(options.out or RESULTS / f"exports-{options.run.name}.json", log)
    for name, ratio in speed_ups.items():
        print(f"{ratio:5.2f}x  {name}")


if __name__ == "__main__":
    main()
