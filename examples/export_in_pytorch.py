"""Grade edits from a safetensors export with PyTorch and transformers alone.

    python examples/export_in_pytorch.py EXPORT ["Senate passes <budget/> bill" nap tax]

It reads a fine-tuned transformer with the `contrast` head, or a frozen one with the `kernel` head.
"""

import json
import re
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

folder = Path(sys.argv[1])
headline, *edits = sys.argv[2:] or ["Senate passes <budget/> bill", "nap", "tax"]
config = json.loads((folder / "humor_jax.json").read_bytes())["config"]
kind, views = config["head"]["kind"], config["views"]
if (kind, config["encoder"]["frozen"]) not in [("contrast", False), ("kernel", True)]:
    sys.exit("This script reads a fine-tuned contrast head, or a kernel head.")
if views["marked"] or views["joint"] or config["data"].get("features"):
    sys.exit("This script does not read views.marked, views.joint or data.features.")

tokenizer = AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
encoder = AutoModel.from_pretrained(folder).requires_grad_(False)
head = load_file(folder / "head.safetensors")
if encoder.config.model_type not in ("bert", "distilbert", "roberta", "xlm-roberta"):
    sys.exit("This script reads BERT, DistilBERT, RoBERTa and XLM-RoBERTa.")
if views.get("template", "{headline}") != "{headline}":
    sys.exit("This script does not read views.template.")


def pool(before, span, after):
    """The means of the span and of the headline, each [layers, size]. No span means a mask."""
    if span is None:
        left, right = tokenizer([before.rstrip(), after]).input_ids
        tokens, inside = [*left[:-1], tokenizer.mask_token_id, *right[1:]], [len(left) - 1]
    else:
        encoded = tokenizer(before + span + after, return_offsets_mapping=True)
        start, end = torch.tensor(encoded.offset_mapping).T
        tokens, inside = encoded.input_ids, (start < len(before + span)) & (end > len(before))
    layers = torch.cat(encoder(torch.tensor([tokens]), output_hidden_states=True).hidden_states)
    return {"span": layers[:, inside].mean(1), "headline": layers.mean(1)}


def contrast(pooled):
    x = [view["span"][-1] for view in pooled]
    if len(x) == 2:
        x += [(x[0] - x[1]).abs(), x[0] * x[1]]
    return torch.cat(x) @ head["head.output.kernel"] + head["head.output.bias"]


def kernel(pooled):
    means = []
    for view in pooled:
        for band in config["head"]["bands"]:
            low, high = (round(d * encoder.config.num_hidden_layers) for d in band["depth"])
            means.append(view[band["pool"]][low : high + 1].mean(0))
    x = (torch.cat(means) - head["head.centre"]) * head["head.scale"]
    distances = (head["head.support"] - x).square().sum(1)
    similarities = torch.exp(-0.5 * distances / head["head.width"])
    return similarities @ head["head.coefficients"] + head["head.bias"]


before, word, after = re.fullmatch(r"(.*)<(.+)/>(.*)", headline).groups()
for edit in edits:
    spans = {"edit": [edit], "original": [edit, word], "context": [edit, None]}[views["feature"]]
    grade = {"contrast": contrast, "kernel": kernel}[kind]([pool(before, s, after) for s in spans])
    print(f"{grade.clamp(0, 3).item():.6f}\t{edit}")
