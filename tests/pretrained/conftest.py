import shutil

import pytest


@pytest.fixture
def folder(encoders, tmp_path):
    """A BERT that a test may change."""
    return shutil.copytree(encoders["bert"], tmp_path / "bert")
