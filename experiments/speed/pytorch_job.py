"""`humor-jax train duluth-roberta-finetune`, or a sweep of its seeds, in PyTorch alone.

It tokenizes the files, trains with three validations an epoch, and saves the best weights.
The rows stay on the device, both views go in one call, and no step waits for the device. Given
several seeds, it keeps the rows, the weights and whatever was compiled from one to the next, and
scores each on test. With --compiled the layers are compiled once for all shapes, and on a GPU the
whole step is a CUDA graph.
"""

import argparse
import csv
import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoTokenizer

from experiments.speed.pytorch_model import DEVICE, GPU, Duluth, compile_layers, graphed

# These are copied from the recipe, because importing humor_jax would add to the measured time.
# A test checks that they match it.
BATCH_SIZE, LEARNING_RATE, CLIP_NORM, VALIDATIONS_PER_EPOCH = 32, 2e-5, 5, 3


class Split:
    """A file's rows on the device, as [rows, 2 views, tokens], and their grades."""

    def __init__(self, path, tokenizer):
        texts, bounds, grades = [], [], []
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                marked, _, after = row["original"].partition("/>")
                before, _, word = marked.rpartition("<")
                for span in row["edit"], word:
                    texts.append(f"{before}{span}{after}")
                    bounds.append([[len(before)], [len(before) + len(span)]])
                grades.append(float(row["meanGrade"]))
        encoded = tokenizer(
            texts, padding=True, pad_to_multiple_of=8, return_offsets_mapping=True
        ).convert_to_tensors("np")
        first, last = torch.from_numpy(encoded["offset_mapping"]).unbind(-1)
        start, stop = torch.tensor(bounds).unbind(1)
        in_span = (first < stop) & (start < last)
        tokens, mask = (torch.from_numpy(encoded[key]) for key in ("input_ids", "attention_mask"))
        inputs = tokens, mask.bool(), in_span / in_span.sum(1, keepdim=True).clamp(min=1)
        self.inputs = [array.unflatten(0, (-1, 2)).to(DEVICE) for array in inputs]
        self.lengths = mask.sum(1).unflatten(0, (-1, 2)).amax(1)
        self.grades = torch.tensor(grades, device=DEVICE)

    def batches(self, order, size, multiple=1):
        """Each batch's grades and inputs, cut to its longest row rounded up to `multiple`."""
        for rows, on_device in zip(order.split(size), order.to(DEVICE).split(size), strict=True):
            width = -(-int(self.lengths[rows].max()) // multiple) * multiple
            inputs = [array[on_device, :, :width].flatten(0, 1) for array in self.inputs]
            yield self.grades[on_device], *inputs


class Trainer:
    def __init__(self, encoder, precision, compiled):
        self.model = Duluth(encoder).to(DEVICE)
        self.parameters = list(self.model.parameters())
        self.bfloat16, self.graphs = precision == "bfloat16", compiled and GPU
        self.rate = torch.tensor(LEARNING_RATE, device=DEVICE)  # A graph reads it in place.
        self.adam = torch.optim.Adam(self.parameters, self.rate, fused=True, capturable=self.graphs)
        if compiled:
            compile_layers(self.model, dynamic=True)
        self.step = graphed(self._step) if self.graphs else self._step

    def weights(self):
        return {name: tensor.clone() for name, tensor in self.model.state_dict().items()}

    def restart(self, weights):
        """Restore the pretrained encoder, draw a new head and zero Adam's state, all in place."""
        self.model.load_state_dict(weights)
        self.model.output.reset_parameters()
        for state in self.adam.state.values():
            torch._foreach_zero_(list(state.values()))

    def fit(self, train, dev, epochs):
        """Train, and return the best dev RMSE with the weights that gave it."""
        per_epoch, best = -(-len(train.grades) // BATCH_SIZE), (float("inf"), None)
        parts = range(1, VALIDATIONS_PER_EPOCH + 1)
        validations = {-(-per_epoch * part // VALIDATIONS_PER_EPOCH) for part in parts}
        for epoch in range(epochs):
            order = torch.randperm(len(train.grades))
            self.model.train()
            for step, batch in enumerate(train.batches(order, BATCH_SIZE, 8 if self.graphs else 1)):
                self.rate.fill_(LEARNING_RATE * (1 - (epoch + step / per_epoch) / epochs))
                self.step(*batch)
                if step + 1 in validations and (rmse := self.rmse(dev)) < best[0]:
                    best = rmse, self.weights()
        return best

    @torch.no_grad()
    def rmse(self, split):
        self.model.eval()
        batches = split.batches(split.lengths.argsort(), 512 if GPU else 32)
        with torch.compiler.set_stance("force_eager"):  # Too little work to repay compiling again.
            errors = [self._grade(*inputs).clamp(0, 3) - wanted for wanted, *inputs in batches]
        self.model.train()
        return float(torch.cat(errors).square().mean().sqrt())

    def _grade(self, *inputs):
        with torch.autocast(DEVICE, torch.bfloat16, self.bfloat16, cache_enabled=not self.graphs):
            spans = self.model.spans(*inputs)
        return self.model.grade(*spans.unflatten(0, (-1, 2)).unbind(1))

    def _step(self, wanted, *inputs):
        torch.nn.functional.mse_loss(self._grade(*inputs), wanted).backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, CLIP_NORM, foreach=True)
        self.adam.step()
        self.adam.zero_grad()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--compiled", action="store_true")
    options = parser.parse_args(arguments)

    torch.manual_seed(options.seeds[0])
    is_sweep, tokenizer = len(options.seeds) > 1, AutoTokenizer.from_pretrained(options.encoder)
    train, dev = (Split(options.data / f"{name}.csv", tokenizer) for name in ("train", "dev"))
    test = Split(options.data / "test.csv", tokenizer) if is_sweep else None
    trainer = Trainer(options.encoder, options.precision, options.compiled)
    pretrained = trainer.weights() if is_sweep else None
    options.out.mkdir(parents=True)
    for seed in options.seeds:
        if is_sweep:
            torch.manual_seed(seed)
            trainer.restart(pretrained)
        rmse, weights = trainer.fit(train, dev, options.epochs)
        save_file(weights, options.out / f"seed-{seed}.safetensors")
        figures = {"seed": seed, "rmse": rmse}
        if is_sweep:
            trainer.model.load_state_dict(weights)
            figures["test_rmse"] = trainer.rmse(test)
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
