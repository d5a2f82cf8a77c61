"""A run's folder: claiming it, refusing to mix two runs in it, and what it records."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from etils import epath
from filelock import FileLock, Timeout

from humor_jax.config.recipes import flatten, from_settings, to_yaml
from humor_jax.config.schema import Recipe
from humor_jax.config.yaml_text import read_yaml
from humor_jax.data.folds import OUT_OF_FOLD_FILE
from humor_jax.data.profile import EXAMPLES_FILE, PROFILE_FILE
from humor_jax.data.seen import SEEN_FILE
from humor_jax.errors import HumorJaxError
from humor_jax.files import (
    PathLike,
    is_partial,
    is_remote,
    json_bytes,
    locate,
    read_json,
    write_bytes,
)
from humor_jax.pretrained.base import Pretrained
from humor_jax.runs import checksums, manifest
from humor_jax.runs.checkpoints import Checkpoints
from humor_jax.runs.records import MAX_RECORD_BYTES, Summary, checked

# These change how a run is computed or logged but not what it is, so they may differ on resuming.
_FREE_KEYS = (
    "description",
    *(f"train.{key}" for key in ("devices", "parallel", "accumulation", "packing", "shapes")),
    *(f"train.{key}" for key in ("remat", "scan_layers", "steps_per_call", "row_length")),
    *("train.autotune", "train.checkpoint_every", "train.log_every"),
)
# That stage trains the encoder alone.
_NOT_ADAPTATION = ("views.", "head.", "kernel.", "loss.", "train.loss", "data.features")
_LOCK, _CONFIG, _SUMMARY = ".lock", "config.yaml", "summary.json"
_REMEDY = "Choose another --out."


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = locate(path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    @property
    def config(self) -> Recipe:
        path = self.path / _CONFIG
        return from_settings(read_yaml(path), str(path))

    @property
    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        path = self.path / _SUMMARY
        return checked(read_json(path, MAX_RECORD_BYTES), Summary, path) if path.exists() else None

    @property
    def has_progress(self) -> bool:
        """Whether training has left anything to lose. Step 0 is where it starts."""
        finished = (self.path / _SUMMARY).exists()
        return finished or any(self.checkpoints.steps("latest") + self.checkpoints.steps("best"))

    @contextmanager
    def claim(self, config: Recipe, kind: str, facts: Mapping[str, Any]) -> Iterator[None]:
        """Hold the folder for one run: a new one, or the same one again.

        Of `facts`, each that has a `fingerprint` must have the one recorded before. A run with
        no progress gives way. Its members and its adaptation stage are runs of their own.
        """
        self._refuse_foreign_files()
        with self._locked():
            if (self.path / manifest.NAME).exists() and self.has_progress:
                self._refuse_other_run(config, kind, facts)
                if self.summary is None:  # Its config is the command's, even if it was edited.
                    self._record({_CONFIG: checksums.of_file(self.path / _CONFIG)})
                self.verify()
            else:
                self._begin(config, kind, facts)
            yield

    def describe_encoder(self, pretrained: Pretrained) -> None:
        """Keep its config and tokenizer. A resumed run keeps those that it began with."""
        if self.has_progress and self._files("encoder"):
            self.record_checksums("encoder")
            return
        files = pretrained.description_files()
        self._store({f"encoder/{name}": content for name, content in files.items()})

    def record_checksums(self, subfolder: str) -> None:
        """Of each of its files that has none yet."""
        known = manifest.read_manifest(self.path).get("checksums", {})
        paths = {f"{subfolder}/{path.name}": path for path in self._files(subfolder)}
        self._record({n: checksums.of_file(path) for n, path in paths.items() if n not in known})

    def finish(self, summary: Mapping[str, Any], files: Mapping[str, bytes] | None = None) -> None:
        """Record the result, and drop the optimiser's state, which nothing will resume from."""
        self.record_checksums("adapted-encoder")
        self._store({**(files or {}), _SUMMARY: json_bytes({"format": 1, **summary})})
        self.checkpoints.keep_only("latest", None)
        self.checkpoints.keep_only("best", summary.get("best_step"))

    def verify(self) -> None:
        """Refuse a run whose own files have changed. Checkpoints carry their own checksums."""
        recorded = manifest.read_manifest(self.path).get("checksums", {})
        if not (self.path / _SUMMARY).exists():
            for name in _SUMMARY, PROFILE_FILE, EXAMPLES_FILE, OUT_OF_FOLD_FILE, SEEN_FILE:
                recorded.pop(name, None)
        checksums.verify(self.path, recorded)

    def _store(self, files: Mapping[str, bytes]) -> None:
        # The checksums go first, so that a kill leaves no finished run without them.
        self._record({name: checksums.of_bytes(content) for name, content in files.items()})
        for name, content in files.items():
            write_bytes(self.path / name, content)

    def _record(self, new: Mapping[str, str]) -> None:
        recorded = manifest.read_manifest(self.path)
        changes = {"format": manifest.RUN_FORMAT, "checksums": recorded.get("checksums", {}) | new}
        manifest.write_manifest(self.path, recorded | changes)

    def _begin(self, config: Recipe, kind: str, facts: Mapping[str, Any]) -> None:
        content = to_yaml(config).encode()
        if (self.path / manifest.NAME).exists():
            self._clear(checksums.of_bytes(content))
        manifest.write_manifest(self.path, {"format": manifest.RUN_FORMAT, "kind": kind, **facts})
        self._store({_CONFIG: content})

    def _clear(self, new_config: str) -> None:
        """Remove what an earlier attempt wrote, and nothing else."""
        ours = manifest.read_manifest(self.path).get("checksums", {})
        if (path := self.path / _CONFIG).exists():
            found = checksums.of_file(path)
            if found not in (ours.get(_CONFIG), new_config):  # The user may have edited it.
                write_bytes(self.path / f"config.{found}.yaml", path.read_bytes())
        for path in self._files("encoder"):
            if f"encoder/{path.name}" in ours or (not ours and path.suffix == ".json"):
                path.unlink()
        for path in self._files("tensorboard"):
            if path.name.startswith("events.out.tfevents."):
                path.unlink()
        (self.path / "metrics.jsonl").unlink(missing_ok=True)
        self.checkpoints.keep_only("best", None)
        self.checkpoints.keep_only("latest", None)

    def _files(self, name: str) -> list[epath.Path]:
        paths = (self.path / name).iterdir() if (self.path / name).is_dir() else []
        return [path for path in paths if not (path.is_dir() or path.name.startswith("."))]

    def _refuse_foreign_files(self) -> None:
        if not self.path.exists():
            return
        if (self.path / manifest.NAME).exists():
            if manifest.is_export(manifest.read_manifest(self.path)):
                raise HumorJaxError(f"{self.path} already holds another kind of model. {_REMEDY}")
            return
        ours = self.path.is_dir() and all(
            path.name in (_LOCK, manifest.NAME) or is_partial(path.name)
            for path in self.path.iterdir()
        )
        if not ours:
            raise HumorJaxError(f"{self.path} already exists and is not a run. {_REMEDY}")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        if is_remote(self.path):
            yield
            return
        try:
            held = FileLock(self.path / _LOCK).acquire(timeout=0)
        except Timeout:
            raise HumorJaxError(f"Another process is training in {self.path}.") from None
        with held:
            yield

    def _refuse_other_run(self, config: Recipe, kind: str, facts: Mapping[str, Any]) -> None:
        recorded = manifest.read_manifest(self.path)
        if recorded["kind"] != kind:
            raise HumorJaxError(f"{self.path} already holds another kind of model. {_REMEDY}")
        old, new = (flatten(c.model_dump(mode="json")) for c in (self.config, config))
        unused = _NOT_ADAPTATION if kind == "adaptation" else ()
        changes = [
            f"{key} is {old.get(key)!r}, not {new.get(key)!r}"
            for key in old | new
            if old.get(key) != new.get(key)
            and not (key.endswith(_FREE_KEYS) or key.startswith(unused))
        ]
        if changes:
            raise HumorJaxError(
                f"{self.path} holds a run with a different config: "
                f"{'; '.join(changes[:4])}. {_REMEDY}"
            )
        for name, fact in facts.items():
            before = recorded.get(name) or {}
            if "fingerprint" in fact and before.get("fingerprint") != fact["fingerprint"]:
                raise HumorJaxError(
                    f"{self.path} holds a run with different {name}: it began with "
                    f"{before.get('name')} as that was then. {_REMEDY}"
                )
