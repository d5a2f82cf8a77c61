import pytest


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Gives a stored model and its float32 ONNX export, for a family's name or for "texts"."""
    for package in "torch", "onnx", "onnxruntime":
        pytest.importorskip(package)
    from humor_jax.api.exports import export
    from tests.export.models import DATA, MODELS, OF_TEXTS, TEXTS, random_model

    folder, models = tmp_path_factory.mktemp("onnx"), {}

    def both(name):
        if name not in models:
            if name == "texts":
                stored, data = random_model("roberta", **OF_TEXTS), {"train": TEXTS, "dev": TEXTS}
            else:
                stored, data = random_model(name, **MODELS[name]), DATA
            export(stored, folder / name, "onnx", data=data)
            models[name] = stored
        return models[name], folder / name

    return both
