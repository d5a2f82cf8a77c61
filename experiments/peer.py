"""Duluth's model in PyTorch and transformers, timed on the batches that humor-jax is timed on.

Three forms share the model, the dropout, the clipping and the optimiser:

eager     As people ordinarily write it well: a call for each view, padded to the batch's longest,
          with SDPA and fused Adam. On a GPU, bfloat16 autocast.
compiled  torch.compile and both views in one call; on a GPU also CUDA graphs. Scoring sorts by
          length and encodes each distinct sequence once.
packed    `compiled`, fed humor-jax's packed rows through a block-diagonal mask. Training only.
"""

import json
import sys
import time

import numpy as np
import torch
from transformers import AutoModel

from humor_jax.batching.batch import Labels
from humor_jax.batching.feeds import Examples, Shards, TokenFeed
from humor_jax.batching.order import Order
from humor_jax.batching.views import make_views
from humor_jax.benchmark.cases import Case
from humor_jax.data.sources import open_source
from humor_jax.data.splits import load_splits
from humor_jax.pretrained.huggingface import HuggingFaceFolder

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"


class Duluth(torch.nn.Module):
    def __init__(self, folder, **overrides):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(
            folder, attn_implementation="sdpa", add_pooling_layer=False, **overrides
        )
        self.output = torch.nn.Linear(4 * self.encoder.config.hidden_size, 1)

    def spans(self, tokens, mask, weights):
        hidden = self.encoder(tokens, attention_mask=mask).last_hidden_state
        return (hidden.float() * weights[..., None]).sum(1)

    def packed_spans(self, tokens, positions, segments, span_tokens, span_ids, sizes):
        mask = (segments[:, :, None] == segments[:, None, :])[:, None]
        hidden = self.encoder(tokens, attention_mask=mask, position_ids=positions).last_hidden_state
        picked = hidden.flatten(0, 1)[span_tokens].float()
        sums = picked.new_zeros(len(sizes) + 1, picked.shape[1]).index_add(0, span_ids, picked)
        return sums[:-1] / sizes[:, None]

    def grade(self, x, y):
        return self.output(torch.cat([x, y, (x - y).abs(), x * y], dim=-1))[:, 0]


def to_device(array):
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(DEVICE, non_blocking=True) if GPU else tensor


def padded(views, spans, multiple=1):
    """Token ids, attention mask, and each token's weight in its span's mean."""
    sequence, _, _, start, stop = views.spans[spans].T[..., None]
    column = np.arange(-(-views.lengths[sequence].max() // multiple) * multiple)
    real = column < views.lengths[sequence]
    tokens = np.where(real, views.tokens[np.where(real, views.offsets[sequence] + column, 0)], 1)
    weights = ((start <= column) & (column < stop)) / (stop - start)
    return [to_device(a) for a in (tokens.astype(np.int64), real, weights.astype(np.float32))]


def compile_in_place(model):
    if GPU:
        for method in "spans", "packed_spans":
            compiled = torch.compile(getattr(model, method), mode="reduce-overhead", dynamic=False)
            setattr(model, method, compiled)
    else:  # Layer by layer, so that one compilation serves all twelve and every length.
        for layer in model.encoder.encoder.layer:
            layer.compile(dynamic=True)


def wait():
    if GPU:
        torch.cuda.synchronize()


def time_training(case, form, model, pretrained, splits):
    config, rows = case.config(), splits.train
    views = make_views(rows.edits, config.views, pretrained.tokenizer)
    order = Order(np.arange(len(rows))[:, None], case.batch_size, config.train.seed)
    grades = rows.grades.ravel().astype(np.float32)
    feed = TokenFeed(
        Examples(views, Labels(grades, rows.sources)), order, Shards(), 2 if GPU else 5
    )
    optimizer = torch.optim.Adam(model.parameters(), config.train.learning_rate, fused=True)
    model.train()

    def spans(step):
        spans = views.examples[order.batch(step).ravel()]
        if form == "eager":
            return [model.spans(*padded(views, view)) for view in spans.T]
        if form == "compiled":  # CUDA graphs need a few fixed lengths.
            both = model.spans(*padded(views, spans.ravel(), 8 if GPU else 1))
        else:
            batch = feed(range(step, step + 1)).inputs
            positions = batch.positions + pretrained.architecture.first_position
            sizes = np.maximum(batch.spans[..., 4] - batch.spans[..., 3], 1)
            arrays = (
                batch.tokens,
                positions,
                batch.segments,
                batch.span_tokens,
                batch.span_ids,
                sizes,
            )
            both = model.packed_spans(*(to_device(a[0, 0, 0].astype(np.int64)) for a in arrays))
        return both[: spans.size].unflatten(0, (-1, 2)).unbind(1)

    def take(step):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=case.precision == "bfloat16"):
            x, y = spans(step)
        loss = (model.grade(x, y) - to_device(grades[order.batch(step).ravel()])).square().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.train.clip_norm, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    run = 32 if GPU else 1
    # CUDA graphs are recorded for a shape only once it has been seen a few times.
    for step in [*range(case.steps * run)] * 3 if GPU else range(2):
        take(step)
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
    model.eval()

    def encode(views, spans, multiple=1):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=case.precision == "bfloat16"):
            return model.spans(*padded(views, spans, multiple)).clone()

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
    pretrained = HuggingFaceFolder.find(case.encoder)
    splits = load_splits(open_source(case.data), case.config().data)
    model = Duluth(pretrained.folder).to(DEVICE)
    if form != "eager":
        compile_in_place(model)
    timer = time_scoring if case.scoring else time_training
    seconds, rate = timer(case, form, model, pretrained, splits)
    result = {"step_seconds": float(np.median(seconds)), "rows_per_second": float(rate)}
    ceiling = matmul_ceiling(case.precision)
    print(json.dumps(result | {"ceiling_flops": ceiling, "torch": torch.__version__}))


if __name__ == "__main__":
    main()
