"""Duluth's model in PyTorch and transformers, timed on the batches that humor-jax is timed on.

There are three forms. They share the model, SDPA, the dropout, the clipping and fused Adam, and
they train under autocast if the case's precision is bfloat16.

eager     This is ordinary PyTorch. It calls the encoder once for each view, and pads to the batch's
          longest sequence.
compiled  This uses torch.compile, and encodes both views in one call. On a GPU, the whole step is
          one CUDA graph. Scoring sorts by length and encodes each distinct sequence once. On a GPU
          it also casts the weights beforehand, and needs no autocast.
packed    This is `compiled`, but it reads humor-jax's packed rows through a block-diagonal mask. It
          is timed only for training.

If the case sets `lora.rank`, PEFT adapts every linear layer of the encoder.
"""

import json
import sys
import time

import numpy as np
import torch

from experiments.speed.pytorch_model import DEVICE, GPU, Duluth, compile_layers, graphed
from experiments.speed.turns import await_turn
from humor_jax.batching.batch import SPAN_START, SPAN_STOP, Labels
from humor_jax.batching.feeds import LabelledViews, Shards, TokenFeed
from humor_jax.batching.order import Order
from humor_jax.batching.views import make_views
from humor_jax.benchmark.cases import Case
from humor_jax.data.sources import open_source
from humor_jax.data.splits import load_splits
from humor_jax.pretrained.huggingface import HuggingFaceFolder


def to_device(array):
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(DEVICE, non_blocking=True) if GPU else tensor


def padded(views, spans, multiple=1):
    """Return the token ids, the attention mask, and each token's weight in its span's mean."""
    sequence, _, _, start, stop = views.spans[spans].T[..., None]
    column = np.arange(-(-views.lengths[sequence].max() // multiple) * multiple)
    real = column < views.lengths[sequence]
    tokens = np.where(real, views.tokens[np.where(real, views.offsets[sequence] + column, 0)], 1)
    weights = ((start <= column) & (column < stop)) / (stop - start)
    return [to_device(a) for a in (tokens.astype(np.int64), real, weights.astype(np.float32))]


def wait():
    if GPU:
        torch.cuda.synchronize()


def time_training(case, form, model, pretrained, splits):
    config, rows = case.config(), splits.train
    views = make_views(rows.edits, config.views, pretrained.tokenizer)
    order = Order(np.arange(len(rows))[:, None], config.train.batch_size, config.train.seed)
    grades = rows.grades.ravel().astype(np.float32)
    feed = TokenFeed(
        LabelledViews(views, Labels(grades, rows.sources)), order, Shards(), 2 if GPU else 5
    )
    records, low = GPU and form != "eager", config.train.precision == "bfloat16"
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(
        trained, config.train.learning_rate, fused=True, capturable=records
    )
    model.train()

    def inputs(step):
        spans = views.examples[order.batch(step).ravel()]
        if form == "eager":
            return [tensor for view in spans.T for tensor in padded(views, view)]
        if form == "compiled":  # CUDA graphs need a few fixed lengths.
            return padded(views, spans.ravel(), 8 if GPU else 1)
        batch = feed(range(step, step + 1)).inputs
        positions = batch.positions + pretrained.architecture.first_position
        sizes = np.maximum(batch.spans[..., SPAN_STOP] - batch.spans[..., SPAN_START], 1)
        arrays = batch.tokens, positions, batch.segments, batch.span_tokens, batch.span_ids, sizes
        return [to_device(array[0, 0, 0].astype(np.int64)) for array in arrays]

    def update(wanted, *tensors):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=low, cache_enabled=not records):
            if form == "eager":
                x, y = model.spans(*tensors[:3]), model.spans(*tensors[3:])
            else:
                both = (model.spans if form == "compiled" else model.packed_spans)(*tensors)
                x, y = both[: 2 * len(wanted)].unflatten(0, (-1, 2)).unbind(1)
        (model.grade(x, y) - wanted).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(trained, config.train.clip_norm, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    update = graphed(update) if records else update

    def take(step):
        update(to_device(grades[order.batch(step).ravel()]), *inputs(step))

    run = 32 if GPU else 1
    for step in range(case.steps * run if records else 2 * run):  # Every shape is recorded.
        take(step)
    wait()
    await_turn()
    seconds = []
    for first in range(0, case.steps * run, run):
        wait()
        started = time.perf_counter()
        for step in range(first, first + run):
            take(step)
        wait()
        seconds.append((time.perf_counter() - started) / run)
    return seconds, order.rows_before(case.steps * run) / (sum(seconds) * run)


@torch.inference_mode()
def time_scoring(case, form, model, pretrained, splits):
    config, edits = case.config(), splits.dev.edits[: case.rows]
    size = 512 if GPU else 32
    held, low = GPU and form != "eager", config.train.precision == "bfloat16"
    model.eval().encoder.to(getattr(torch, config.train.precision) if held else torch.float32)

    def encode(views, spans, multiple=1):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=low and not held):
            return model.spans(*padded(views, spans, multiple))

    def score(edits):
        views = make_views(edits, config.views, pretrained.tokenizer)
        if form == "eager":
            batches = np.split(views.examples, range(size, len(edits), size))
            grades = [model.grade(*(encode(views, view) for view in b.T)) for b in batches]
            return torch.cat(grades).cpu()
        by_length = np.argsort(views.lengths[views.spans[:, 0]])
        batches = np.split(by_length, range(2 * size, len(by_length), 2 * size))
        spans = torch.cat([encode(views, batch, 8 if GPU else 1) for batch in batches])
        places = to_device(np.argsort(by_length)[views.examples])
        return model.grade(*spans[places].unbind(1)).cpu()

    for _ in range(3 if GPU else 1):
        score(edits if GPU else edits[: 2 * size])
    await_turn()
    seconds = []
    for _ in range(case.steps):
        started = time.perf_counter()
        score(edits)
        seconds.append(time.perf_counter() - started)
    return seconds, len(edits) / np.mean(seconds)


def matmul_ceiling(precision):
    a, b = (torch.randn(2048, 2048, dtype=getattr(torch, precision), device=DEVICE) for _ in "ab")
    seconds = []
    for _ in range(6):
        started = time.perf_counter()
        a @ b
        wait()
        seconds.append(time.perf_counter() - started)
    return 2 * 2048**3 / min(seconds)


def main():
    form, case = sys.argv[1], Case(**json.loads(sys.argv[2]))
    config = case.config()
    pretrained = HuggingFaceFolder.find(config.encoder.name)
    splits = load_splits(open_source(case.data), config.data)
    model = Duluth(pretrained.folder).to(DEVICE)
    if config.lora.rank:
        import peft

        settings = peft.LoraConfig(
            r=config.lora.rank,
            lora_alpha=config.lora.alpha,
            lora_dropout=config.lora.dropout,
            target_modules="all-linear",
        )
        model.encoder = peft.inject_adapter_in_model(settings, model.encoder)
    if form != "eager":
        compile_layers(model, dynamic=not GPU)
    timer = time_scoring if case.scoring else time_training
    seconds, rate = timer(case, form, model, pretrained, splits)
    result = {"step_seconds": float(np.median(seconds)), "rows_per_second": float(rate)}
    ceiling = matmul_ceiling(config.train.precision)
    print(json.dumps(result | {"ceiling_flops": ceiling, "torch": torch.__version__}))


if __name__ == "__main__":
    main()
