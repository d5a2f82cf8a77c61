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

# Short, since the golden tokenizers spell letter by letter.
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


def random_model(family, **settings):
    """Keyword names have `__` for a dot."""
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
