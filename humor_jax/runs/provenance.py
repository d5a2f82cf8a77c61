"""Describing the encoder and the data that a stored model was made from, for cards and reports."""

import re

from humor_jax.pretrained.opening import kept_layers
from humor_jax.runs.stored import StoredModel

_DATA = {
    "sample": (
        "The sample that ships with humor-jax: invented headlines, model-written and "
        "model-labelled. It is for trying the tool only, and this model's grades mean little."
    ),
    "humicroedit": "The data of SemEval-2020 Task 7.",
    "own": "Supplied by whoever trained the model.",
}


def encoder_used(stored: StoredModel) -> str:
    """The name and revision of the encoder that training began with.

    The text comes from the model's own files, so escape it before putting it in Markdown or HTML.
    """
    recorded = stored.summary.get("encoder")
    if recorded:
        revision = f" at {recorded['revision']}" if recorded["revision"] else ""
        layers = kept_layers(stored.config.encoder)
        return recorded["name"] + revision + (f", up to layer {layers}" if layers else "")
    return (
        "none"
        if stored.config.encoder_type.starts_from == "nothing"
        else stored.config.encoder.name
    )


def hub_id(stored: StoredModel) -> str | None:
    """The encoder's id on the Hugging Face hub, unless it was read from a folder or a file."""
    recorded = stored.summary.get("encoder") or {"revision": None}
    is_on_hub = recorded["revision"] and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", recorded["name"])
    return recorded["name"] if is_on_hub else None


def used_funlines(stored: StoredModel) -> bool | None:
    """Whether FunLines was trained on. It is None if the run asked for it but kept no count."""
    data = stored.summary.get("data", {})
    if not stored.config.data.funlines or data.get("kind") == "sample":
        return False
    return data["funlines_rows"] > 0 if "funlines_rows" in data else None


def data_used(stored: StoredModel) -> str:
    data = stored.summary.get("data", {})
    text = _DATA.get(data.get("kind"), "Not recorded, since the run had not finished.")
    if "train_rows" not in data:
        return text
    funlines = (
        f", of which {data['funlines_rows']:,} from FunLines" if used_funlines(stored) else ""
    )
    return f"{text} Training rows: {data['train_rows']:,}{funlines}."
