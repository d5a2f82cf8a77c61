"""Stored models with random heads on the golden encoders, which need no training."""

import jax
import numpy as np
import pandas as pd

from humor_jax.config.recipes import from_settings
from humor_jax.data.seen import SEEN_FILE
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.runs.stored import StoredModel
from tests.support import GOLDEN

# These are short, since the golden tokenizers make a token of nearly every letter.
FRAME = pd.DataFrame(
    [
        ("Senate passes <tax/> bill", "nap"),
        ("Senate passes <tax/> bill", "cat"),
        ("Senate <passes/> tax bill", "eats a"),
        ("<Senate/> naps", "Dog"),
        ("a bill on <tax/>", "<mask> [SEP]"),
        ("<war/>", "pie"),
        ("un<fair/>ly  put", "\x07"),
        ("cafe\u0301 {edit} <up/>", "</s>"),
    ],
    columns=["original", "edit"],
).assign(meanGrade=np.linspace(0, 3, 8), year=np.arange(2012, 2020), size=np.arange(8) % 3)
DATA = {"train": FRAME, "dev": FRAME}
TEXTS = pd.DataFrame(
    [
        ("a cat naps", "tell a joke"),
        ("pie, and more pie", ""),
        ('"tax" is a bill', "why"),
        ("caf\u00e9 <mask> [SEP]", "a pun, please"),
        ("a dog eats the bill " * 6 + "and naps", "go on"),  # Too long for the encoders.
        ("no", "is this very long question a joke " * 3),
    ],
    columns=["text", "prompt"],
).assign(score=np.linspace(10, 90, 6))

FROZEN = {"encoder__frozen": True}
KERNEL = FROZEN | {"head__kind": "kernel"}
BANDS = [{"pool": pool, "depth": [0, 0.5]} for pool in ("span", "headline", "last")]
TEMPLATE = "{original}\n{span}:{edit} {headline}."
# A model of edits for each family. Between them they have every head, every kind of view and every
# way in which a loss makes a grade.
MODELS = {
    "bert": {"head__kind": "focus", "views": {"feature": "original", "joint": True}},
    "roberta": {"data__features": ["year", "size"]},
    "distilbert": {"head__kind": "average", "train__loss": "judges", "views__feature": "edit"},
    "xlm-roberta": FROZEN | {"views": {"feature": "original", "marked": True}},
    "modernbert": KERNEL | {"views__marked": True, "data__features": ["size"]},
    "gpt2": KERNEL | {"head__bands": BANDS, "views": {"feature": "edit", "template": TEMPLATE}},
    "llama": {"head__kind": "focus", "views__feature": "original"},
}
# A model of whole texts that uses every setting which an export has to remember.
OF_TEXTS = {
    "views": {"feature": "edit", "template": "joke: {headline}!"},
    "loss": {"centre": 20, "spread": 15},
    "data": {
        "whole_texts": True,
        "target": "rating",
        "prompts": True,
        "max_tokens": 30,
        "header": ["score", "text"],
        "columns": {"grade": "score"},
    },
}


def random_model(family, **settings):
    """A stored model on a golden encoder. In the names of `settings`, `__` stands for a dot."""
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    config = from_settings({"encoder.name": str(GOLDEN / family), **settings}, "a test")
    pretrained = HuggingFaceFolder(GOLDEN / family)
    model, random = Siamese.of(config, pretrained.architecture), np.random.default_rng(0)
    params = {
        name: random.normal(0, 0.15, [length or 12 for length in shape]).astype(np.float32)
        for name, shape in model.head.shapes.items()
    }
    for name in {"head.scale", "head.norm.scale"} & params.keys():
        params[name] += 1
    for name in {"head.bias", "head.output.bias"} & params.keys():
        params[name] += 1.5  # In the middle of the scale, since clipping would hide a difference.
    if "head.hidden.kernel" in params:
        params["head.output.kernel"] /= 6
    if "head.width" in params:
        params["head.width"][:] = len(params["head.centre"])
    params |= jax.device_get(model.feature_scales(FRAME[list(config.features)].to_numpy(float)))
    params |= pretrained.weights() if config.finetunes else {}
    summary = {"dev": {"rmse": 0.5}, "data": {"kind": "own"}, "precision": "float32"}
    return StoredModel(config, pretrained, params, summary, attached={SEEN_FILE: b""})
