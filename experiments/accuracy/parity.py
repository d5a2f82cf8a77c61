"""Compare our hidden states with those of transformers, on real weights and headlines in float32.

python -m experiments.accuracy.parity SmolLM2-1.7B-Instruct gpt2 xlm-roberta-base ModernBERT-large
"""

import sys

import jax
import numpy as np
import torch
import transformers

from humor_jax.batching.packing import Shape, fill, lay_out
from humor_jax.batching.views import make_views
from humor_jax.config.schema import Config, ViewsConfig
from humor_jax.data.sources import open_source
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.huggingface import HuggingFaceFolder

WIDTH = 64


def ours(pretrained, views):
    """Return each sequence's states as [layers, tokens, size], first packed and then unpacked."""
    encoder, weights = Siamese.of(Config(), pretrained.architecture).encoder, pretrained.weights()
    params = {name: jax.device_put(weights.pop(name)) for name in list(weights)}
    run = jax.jit(lambda params, batch: encoder.bind(params).hidden_states(batch))
    count, found = len(views.spans), []
    for width in WIDTH, None:
        layout = lay_out(views, np.arange(count), width)
        batch = fill(views, layout, Shape(count, WIDTH, count, WIDTH))
        states = np.stack(run(params, batch))
        found += [states[:, batch.segments.ravel() == sequence] for sequence in range(count)]
    return found


@torch.no_grad()
def theirs(pretrained, views):
    model = transformers.AutoModel.from_pretrained(str(pretrained.folder), dtype=torch.float32)
    inputs = (torch.tensor(views.sequence(i))[None].long() for i in range(len(views.spans)))
    return [torch.cat(model(x, output_hidden_states=True).hidden_states).numpy() for x in inputs]


if __name__ == "__main__":
    edits = open_source(None).read(1, "dev").edits[:18:3]
    for name in sys.argv[1:]:
        pretrained = HuggingFaceFolder.find(name)
        views = make_views(edits, ViewsConfig(feature="edit"), pretrained.tokenizer)
        found = np.concatenate(ours(pretrained, views), axis=1)
        expected = np.concatenate(theirs(pretrained, views) * 2, axis=1)
        errors, sizes = np.abs(found - expected).max(axis=2), np.abs(expected).max(axis=2)
        print(
            f"{name}: states reach {sizes.max():.0f}, and differ by up to {errors.max():.1e}, or "
            f"{(errors / sizes).max():.1e} of a vector's largest component."
        )
