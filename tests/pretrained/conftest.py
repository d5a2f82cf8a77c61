import importlib
import shutil

import pytest


@pytest.fixture(scope="session", autouse=True)
def transformers_imported():
    """Import transformers here, so that reading each test's folder does not start a process."""
    importlib.import_module("transformers")


@pytest.fixture
def folder(encoders, tmp_path):
    """A BERT that a test may change."""
    return shutil.copytree(encoders["bert"], tmp_path / "bert")
