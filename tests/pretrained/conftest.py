import importlib
import shutil

import pytest


@pytest.fixture(scope="session", autouse=True)
def transformers_imported():
    """Otherwise each of the many folders here would be read by a process of its own."""
    importlib.import_module("transformers")


@pytest.fixture
def folder(encoders, tmp_path):
    """A BERT that a test may change."""
    return shutil.copytree(encoders["bert"], tmp_path / "bert")
