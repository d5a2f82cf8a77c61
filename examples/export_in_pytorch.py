"""Grade edits from a safetensors export with PyTorch and transformers alone.

    python examples/export_in_pytorch.py EXPORT ["Senate passes <budget/> bill" nap tax]

It reads a fine-tuned transformer with the `contrast` head, a frozen one with the `kernel` head,
or an ensemble of those. For any other model, `export --format onnx` writes a script of its own.
"""

import json
import re
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer


def pool(tokenizer, encoder, before, span, after):
    """Average each layer's token vectors over the span, and over the whole headline.

    Both results are [layers, size]. If `span` is None, a mask token stands in its place.
    """
    if span is None:
        left, right = tokenizer([before.rstrip(), after]).input_ids
        tokens, inside = [*left[:-1], tokenizer.mask_token_id, *right[1:]], [len(left) - 1]
    else:
        encoded = tokenizer(before + span + after, return_offsets_mapping=True)
        start, end = torch.tensor(encoded.offset_mapping).T
        tokens, inside = encoded.input_ids, (start < len(before + span)) & (end > len(before))
    layers = torch.cat(encoder(torch.tensor([tokens]), output_hidden_states=True).hidden_states)
    return {"span": layers[:, inside].mean(1), "headline": layers.mean(1)}


def contrast(head, config, views):
    x = [view["span"][-1] for view in views]
    if len(x) == 2:
        x += [(x[0] - x[1]).abs(), x[0] * x[1]]
    return torch.cat(x) @ head["head.output.kernel"] + head["head.output.bias"]


def kernel(head, config, views):
    means = []
    for view in views:
        for band in config["bands"]:
            layers = view[band["pool"]]
            low, high = (round(depth * (len(layers) - 1)) for depth in band["depth"])
            means.append(layers[low : high + 1].mean(0))
    x = (torch.cat(means) - head["head.centre"]) * head["head.scale"]
    distances = (head["head.support"] - x).square().sum(1)
    similarities = torch.exp(-0.5 * distances / head["head.width"])
    return similarities @ head["head.coefficients"] + head["head.bias"]


def head_of(config):
    """Return the function that computes the model's head, or exit if this script has none."""
    kind, views = (config["head"]["kind"], config["encoder"]["frozen"]), config["views"]
    heads = {("contrast", False): contrast, ("kernel", True): kernel}
    if kind not in heads or config["encoder"]["kind"] != "transformer":
        sys.exit(
            "This script reads a transformer with a fine-tuned contrast head or a kernel head."
        )
    if views["marked"] or views["joint"] or views.get("template", "{headline}") != "{headline}":
        sys.exit("This script does not read views.marked, views.joint or views.template.")
    if config["data"].get("features") or config["train"]["loss"] == "judges":
        sys.exit("This script does not read data.features or train.loss=judges.")
    if config["data"].get("whole_texts") or config["data"].get("target") not in (None, "rating"):
        sys.exit("This script reads models that rate edited headlines.")
    if config["train"]["loss"] == "logistic":
        sys.exit("This script does not read train.loss=logistic.")
    return heads[kind]


def grades(folder, headline, edits):
    manifest = json.loads((folder / "humor_jax.json").read_bytes())
    if manifest["kind"] == "ensemble" and "summary" in manifest:
        total = torch.full([len(edits)], manifest["summary"]["bias"])
        for name, weight in manifest["summary"]["weights"].items():
            if weight > 0:  # Members without weight are not exported.
                total += weight * grades(folder / "members" / name, headline, edits)
        return total.clamp(*manifest["summary"].get("reading", {}).get("scale") or (0, 3))
    if manifest["kind"] != "safetensors":
        sys.exit(f"{folder} is not a safetensors export.")

    config = manifest["config"]
    grade, head = head_of(config), load_file(folder / "head.safetensors")
    tokenizer = AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
    encoder = AutoModel.from_pretrained(folder).requires_grad_(False)
    if encoder.config.model_type not in ("bert", "distilbert", "roberta", "xlm-roberta"):
        sys.exit("This script reads BERT, DistilBERT, RoBERTa and XLM-RoBERTa.")
    before, word, after = re.fullmatch(r"(.*)<(.+)/>(.*)", headline).groups()
    others = {"edit": [], "original": [word], "context": [None]}[config["views"]["feature"]]
    views = [[pool(tokenizer, encoder, before, s, after) for s in [e, *others]] for e in edits]
    outputs = torch.cat([grade(head, config["head"], each) for each in views])
    # On some rating scales the head is trained to give standardised grades.
    loss = config.get("loss", {})
    unclipped = outputs * loss.get("spread", 1) + loss.get("centre", 0)
    return unclipped.clamp(*config["data"].get("scale") or (0, 3))


headline, *edits = sys.argv[2:] or ["Senate passes <budget/> bill", "nap", "tax"]
for edit, grade in zip(edits, grades(Path(sys.argv[1]), headline, edits), strict=True):
    print(f"{grade.item():.6f}\t{edit}")
