"""The folder of a run: locking it, keeping two different runs apart, and recording its files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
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
from humor_jax.runs import checksums, manifest, migrations
from humor_jax.runs.checkpoints import Checkpoints
from humor_jax.runs.records import MAX_RECORD_BYTES, Summary, checked

# These keys may change when a run is resumed. They affect the result only through rounding and
# through which dropout masks are drawn.
_FREE_KEYS = (
    "description",
    *(f"train.{key}" for key in ("devices", "parallel", "accumulation", "packing", "shapes")),
    *(f"train.{key}" for key in ("remat", "scan_layers", "steps_per_call", "row_length")),
    *("train.autotune", "train.checkpoint_every", "train.log_every"),
)
# The adaptation stage trains only the encoder, so it can be reused when these keys change.
_NOT_ADAPTATION = ("views.", "head.", "kernel.", "loss.", "lora.", "train.loss", "data.features")
_LOCK, _CONFIG, _SUMMARY = ".lock", "config.yaml", "summary.json"
_DISCARDED = "weights-discarded.txt"
_REMEDY = "Choose another --out."

# These subfolders hold the runs of earlier stages, and their outputs.
ADAPT, ADAPTED_ENCODER, FOLDS = "adapt", "adapted-encoder", "folds"
MEMBERS, SELECTION = "members", "selection"


class OtherDataError(HumorJaxError):
    """The folder holds a run that was trained on other rows than those given now."""


class RunFolder:
    """The folder of a run, which need not exist yet. An inner one lies inside another run's."""

    def __init__(self, path: PathLike, is_inner: bool = False) -> None:
        self.path, self._is_inner = locate(path), is_inner
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def inner(self, *names: str) -> "RunFolder":
        """Return the folder of an earlier stage, or of an ensemble's member, inside this one."""
        return RunFolder(self.path.joinpath(*names), is_inner=True)

    def with_inner_runs(self) -> Iterator["RunFolder"]:
        """Yield this run and every run inside it, skipping folders that were never claimed."""
        if (self.path / manifest.NAME).exists():
            yield self
        elif not self._is_inner:
            return
        names = [name for name in (ADAPT, SELECTION) if (self.path / name).is_dir()]
        for group in FOLDS, MEMBERS:
            paths = (self.path / group).iterdir() if (self.path / group).is_dir() else []
            names += sorted(f"{group}/{path.name}" for path in paths if path.is_dir())
        for name in names:
            yield from self.inner(name).with_inner_runs()

    def begun(self) -> "RunFolder | None":
        """Return this run or the first inner run that has progress, or None if none has.

        Its manifest records the format, precision and encoder that the whole job began with.
        """
        return next((run for run in self.with_inner_runs() if run.has_progress), None)

    @property
    def facts(self) -> dict[str, Any]:
        """The content of the manifest, humor_jax.json, which is read again on every access."""
        return manifest.read_manifest(self.path)

    @property
    def config(self) -> Recipe:
        path = self.path / _CONFIG
        return from_settings(read_yaml(path), str(path))

    @property
    def summary(self) -> dict[str, Any] | None:
        """The content of summary.json, or None until the run has finished."""
        path = self.path / _SUMMARY
        return checked(read_json(path, MAX_RECORD_BYTES), Summary, path) if path.exists() else None

    @property
    def is_finished(self) -> bool:
        return (self.path / _SUMMARY).exists()

    @property
    def has_progress(self) -> bool:
        """Whether the run has finished, or has saved a checkpoint later than step 0."""
        steps = self.checkpoints.steps
        return self.is_finished or any(steps("latest") + steps("best"))

    @property
    def has_weights(self) -> bool:
        return not (self.path / _DISCARDED).exists()

    def require_weights(self) -> None:
        if not self.has_weights:
            reason = (self.path / _DISCARDED).read_text()
            raise HumorJaxError(f"{self.path} has no weights. {reason}")

    def discard_weights(self, reason: str) -> None:
        """Delete a finished run's checkpoints to free the disk, and keep its config and results."""
        runs = list(self.with_inner_runs())
        for run in runs:
            write_bytes(run.path / _DISCARDED, reason.encode())
        for path in (run.path / name for run in runs for name in ("checkpoints", ADAPTED_ENCODER)):
            if path.exists():
                path.rmtree()

    @contextmanager
    def claim(self, config: Recipe, kind: str, facts: Mapping[str, Any]) -> Iterator[None]:
        """Lock the folder for a new run, or for resuming the run that it holds.

        To resume, the config and the fingerprints in `facts["data"]` and `facts["encoder"]` must
        match those recorded. A run with no progress is replaced, whatever it was. Runs in
        subfolders are left alone here, and are checked when they are claimed in turn.
        """
        self._refuse_foreign_files()
        with self._locked():
            if self.has_progress:
                self._refuse_other_run(config, kind, facts)
                if self.summary is None:
                    # The file may have been edited, but it has just been found to match `config`.
                    self._record({_CONFIG: checksums.of_file(self.path / _CONFIG)})
                self.verify()
            else:
                self._begin(config, kind, facts)
            yield

    def record_seen(self, digests: bytes) -> None:
        """Store the digests of the training rows.

        This is done before the first step, so that even a stopped run knows what it trained on.
        """
        if not (self.path / SEEN_FILE).exists():
            self._store({SEEN_FILE: digests})

    def describe_encoder(self, pretrained: Pretrained) -> None:
        """Store the encoder's config and tokenizer. A resumed run keeps those it began with."""
        if self.has_progress and self._files("encoder"):
            self.record_checksums("encoder")
            return
        files = pretrained.description_files()
        self._store({f"encoder/{name}": content for name, content in files.items()})

    def record_checksums(self, subfolder: str) -> None:
        """Record a checksum for each file in the subfolder that does not have one yet."""
        known = self.facts.get("checksums", {})
        paths = {f"{subfolder}/{path.name}": path for path in self._files(subfolder)}
        self._record({n: checksums.of_file(path) for n, path in paths.items() if n not in known})

    def finish(self, summary: Mapping[str, Any], files: Mapping[str, bytes] | None = None) -> None:
        """Write the summary and `files`, and delete every checkpoint except the best step's."""
        self.record_checksums(ADAPTED_ENCODER)
        self._store({**(files or {}), _SUMMARY: json_bytes({"format": 1, **summary})})
        self.checkpoints.keep_only_best(summary.get("best_step"))

    def verify(self) -> None:
        """Refuse a run whose own files have changed. Checkpoints carry their own checksums."""
        recorded = self.facts.get("checksums", {})
        if not self.is_finished:
            for name in _SUMMARY, PROFILE_FILE, EXAMPLES_FILE, OUT_OF_FOLD_FILE:
                recorded.pop(name, None)
            if not (self.path / SEEN_FILE).exists():  # Resuming writes it again.
                recorded.pop(SEEN_FILE, None)
        if not self.has_weights:
            recorded = {k: v for k, v in recorded.items() if not k.startswith(ADAPTED_ENCODER)}
        checksums.verify(self.path, recorded)

    def _store(self, files: Mapping[str, bytes]) -> None:
        # The checksums are written first, so that a kill cannot leave a finished run without them.
        self._record({name: checksums.of_bytes(content) for name, content in files.items()})
        for name, content in files.items():
            write_bytes(self.path / name, content)

    def _record(self, new: Mapping[str, str]) -> None:
        recorded = self.facts
        recorded["format"] = migrations.format_to_write(recorded["format"])
        recorded["checksums"] = recorded.get("checksums", {}) | new
        manifest.write_manifest(self.path, recorded)

    def _begin(self, config: Recipe, kind: str, facts: Mapping[str, Any]) -> None:
        content = to_yaml(config).encode()
        if (self.path / manifest.NAME).exists():
            self._clear(checksums.of_bytes(content))
        current = {"format": migrations.RUN_FORMAT, "kind": kind}
        manifest.write_manifest(self.path, current | dict(facts))
        self._store({_CONFIG: content})

    def _clear(self, new_config: str) -> None:
        """Remove the files that an earlier attempt wrote, and keep any that the user added."""
        ours = self.facts.get("checksums", {})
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
        for name in "metrics.jsonl", SEEN_FILE:
            (self.path / name).unlink(missing_ok=True)
        for kind in "best", "latest":
            self.checkpoints.set_aside_after(kind, None)

    def _files(self, name: str) -> list[epath.Path]:
        paths = (self.path / name).iterdir() if (self.path / name).is_dir() else []
        return [path for path in paths if not (path.is_dir() or path.name.startswith("."))]

    def _refuse_foreign_files(self) -> None:
        if not self.path.exists():
            return
        if (self.path / manifest.NAME).exists():
            if manifest.is_export(self.facts):
                raise HumorJaxError(f"{self.path} already holds another kind of model. {_REMEDY}")
            return
        earlier_stages = (ADAPT, ADAPTED_ENCODER, FOLDS) if self._is_inner else ()
        ours = self.path.is_dir() and all(
            path.name in (_LOCK, *earlier_stages) or is_partial(path.name)
            for path in self.path.iterdir()
        )
        if not ours:
            raise HumorJaxError(f"{self.path} already exists and is not a run. {_REMEDY}")

    @cached_property
    def _lock(self) -> FileLock:
        """The folder's lock. It is reentrant, since a job and its last stage both take it."""
        return FileLock(self.path / _LOCK)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        if is_remote(self.path):
            yield
            return
        try:
            held = self._lock.acquire(timeout=0)
        except Timeout:
            raise HumorJaxError(f"Another process is training in {self.path}.") from None
        with held:
            yield

    def _refuse_other_run(self, config: Recipe, kind: str, facts: Mapping[str, Any]) -> None:
        recorded = self.facts
        if recorded["kind"] != kind:
            raise HumorJaxError(f"{self.path} already holds another kind of model. {_REMEDY}")
        old, new = (flatten(c.model_dump(mode="json")) for c in (self.config, config))
        unused = _NOT_ADAPTATION if kind == "adaptation" else ()
        changes = [
            f"{key} is {old.get(key)!r} in the run, not {new.get(key)!r}"
            for key in old | new
            if not migrations.is_same_setting(recorded["format"], key, old.get(key), new.get(key))
            and not (key.endswith(_FREE_KEYS) or key.startswith(unused))
        ]
        if changes:
            raise HumorJaxError(
                f"{self.path} holds a run with a different config: "
                f"{'; '.join(changes[:4])}. {_REMEDY}"
            )
        for name in "data", "encoder":
            before = recorded.get(name) or {}
            if name in facts and before.get("fingerprint") != facts[name]["fingerprint"]:
                raise (OtherDataError if name == "data" else HumorJaxError)(
                    f"{self.path} holds a run with different {name}. It began with "
                    f"{before.get('name')}, and what is given now differs from that. {_REMEDY}"
                )
