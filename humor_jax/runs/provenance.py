"""What a stored model was really made from, in words, for its card and for reports."""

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
    """Its name, which is a user's text. An export's own `pretrained` is named for the export."""
    recorded = stored.summary.get("encoder")
    if recorded:
        return recorded["name"] + (f" at {recorded['revision']}" if recorded["revision"] else "")
    return stored.config.encoder.name if stored.pretrained.name != "none" else "none"


def data_used(stored: StoredModel) -> str:
    data = stored.summary.get("data", {})
    text = _DATA.get(data.get("kind"), "Not recorded, since the run had not finished.")
    return f"{text} Training rows: {data['train_rows']:,}." if "train_rows" in data else text
