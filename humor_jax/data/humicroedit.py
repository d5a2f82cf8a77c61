"""The task's data as a tensorflow-datasets builder. It needs no TensorFlow."""

import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from humor_jax.data import download
from humor_jax.data.formats import parse_table
from humor_jax.preprocessing import column_key

try:
    import tensorflow_datasets as tfds
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "This builder needs tensorflow-datasets, which cannot be installed on Python 3.15 yet. "
        "Use Python 3.11 to 3.14. Nothing else in humor-jax needs it."
    ) from error

_FILES = {"train": "train", "funlines": "train_funlines", "dev": "dev", "test": "test"}
_EDIT = {"original": np.str_, "edit": np.str_, "grades": np.str_, "meanGrade": np.float64}
_COLUMNS: dict[str, dict[str, Any]] = {
    "subtask-1": _EDIT,
    "subtask-2": {name + side: kind for side in "12" for name, kind in _EDIT.items()}
    | {"label": np.int64},
}


class Humicroedit(tfds.core.GeneratorBasedBuilder):
    """Humicroedit and FunLines, with the official columns and the official order of rows.

    >>> builder = Humicroedit(config="subtask-1")
    >>> builder.download_and_prepare()
    >>> builder.as_data_source(split="dev")[0]
    """

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=name) for name in _COLUMNS]

    def __init__(
        self, *, urls: Sequence[str] | None = None, sha256: str | None = None, **kwargs: Any
    ) -> None:
        # TFDS never notices a changed source, so each archive gets a folder of its own.
        folder = kwargs["data_dir"] = kwargs.get("data_dir") or download.dataset_folder(sha256)
        # TFDS's own downloader has no mirrors, and retries for minutes.
        self._archive = partial(download.official_zip, folder, urls, sha256)
        kwargs.setdefault("file_format", "parquet")
        super().__init__(**kwargs)

    def download_and_prepare(self, **kwargs: Any) -> None:
        kwargs.setdefault("download_config", tfds.download.DownloadConfig(try_download_gcs=False))
        if not self.is_prepared():
            self._archive()  # Download here, so that TFDS does not wrap a failure in its errors.
        super().download_and_prepare(**kwargs)

    def _info(self) -> Any:
        columns = {"id": np.str_, **_COLUMNS[self.builder_config.name]}
        return tfds.core.DatasetInfo(
            builder=self,
            description=(
                "Edited news headlines with funniness grades (SemEval-2020 Task 7), written and "
                "graded by the crowd workers of Humicroedit (Hossain, Krumm and Gamon 2019) and "
                "the players of FunLines (Hossain, Krumm, Sajed and Kautz 2020)."
            ),
            features=tfds.features.FeaturesDict(columns),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        stem = f"semeval-2020-task-7-dataset/{self.builder_config.name}"
        return {split: self._generate_examples(f"{stem}/{f}.csv") for split, f in _FILES.items()}

    def _generate_examples(self, member: str) -> Iterator[tuple[int, dict[str, Any]]]:
        columns = _COLUMNS[self.builder_config.name]
        with zipfile.ZipFile(self._archive()) as archive:
            table = parse_table(archive.read(member), member, ["id"])
        for index, row in enumerate(table.frame.to_dict("records")):
            cells = {name: kind(row[column_key(name)]).item() for name, kind in columns.items()}
            yield index, {"id": row["id"]} | cells
