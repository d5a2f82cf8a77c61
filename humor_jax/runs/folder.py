"""A run's folder: claiming it, refusing to mix two runs in it, and what it records."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from filelock import FileLock, Timeout

from humor_jax.config.recipes import flatten, from_settings, to_yaml
from humor_jax.config.schema import Recipe
from humor_jax.config.yaml_text import read_yaml
from humor_jax.errors import HumorJaxError
from humor_jax.files import (
    PathLike,
    is_partial,
    is_remote,
    locate,
    read_json,
    write_bytes,
    write_json,
    write_text,
)
from humor_jax.pretrained.base import Pretrained
from humor_jax.runs import manifest
from humor_jax.runs.checkpoints import Checkpoints

# These change how a run is computed or logged but not what it is, so they may differ on resuming.
_FREE_KEYS = (
    "description",
    *(f"train.{key}" for key in ("devices", "parallel", "accumulation", "packing", "shapes")),
    *(f"train.{key}" for key in ("remat", "scan_layers", "steps_per_call")),
    *("train.checkpoint_every", "train.log_every"),
)
_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = locate(path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    @property
    def config(self) -> Recipe:
        path = self.path / "config.yaml"
        return from_settings(read_yaml(path), str(path))

    @property
    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        path = self.path / "summary.json"
        return read_json(path) if path.exists() else None

    @contextmanager
    def claim(self, config: Recipe, kind: str, facts: Mapping[str, Any]) -> Iterator[None]:
        """Hold the folder for one run: a new one, or the same one again.

        Of `facts`, each that has a `fingerprint` must have the one recorded before.
        """
        self._refuse_foreign_files()
        with self._locked():
            if (self.path / manifest.NAME).exists():
                self._refuse_other_run(config, kind, facts)
            else:
                manifest.write_manifest(self.path, kind, **facts)
            if not (self.path / "config.yaml").exists():
                write_text(self.path / "config.yaml", to_yaml(config))
            yield

    def describe_encoder(self, pretrained: Pretrained) -> None:
        for name, content in pretrained.description_files().items():
            write_bytes(self.path / "encoder" / name, content)

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Record the result, and drop the optimiser's state, which nothing will resume from."""
        write_json(self.path / "summary.json", {"format": manifest.FORMAT, **summary})
        self.checkpoints.keep_only("latest", set())
        self.checkpoints.keep_only("best", {summary.get("best_step")})

    def _refuse_foreign_files(self) -> None:
        if not self.path.exists() or (self.path / manifest.NAME).exists():
            return
        ours = self.path.is_dir() and all(
            path.name in (_LOCK, manifest.NAME) or is_partial(path.name)
            for path in self.path.iterdir()
        )
        if not ours:
            raise HumorJaxError(
                f"{self.path} already exists and is not a run. Choose another --out."
            )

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
        remedy = "Choose another --out."
        if recorded["kind"] != kind:
            raise HumorJaxError(f"{self.path} already holds another kind of model. {remedy}")
        if (self.path / "config.yaml").exists():
            old, new = (flatten(c.model_dump(mode="json")) for c in (self.config, config))
            changes = [
                f"{key} is {old.get(key)!r}, not {new.get(key)!r}"
                for key in old | new
                if old.get(key) != new.get(key) and not key.endswith(_FREE_KEYS)
            ]
            if changes:
                raise HumorJaxError(
                    f"{self.path} holds a run with a different config: "
                    f"{'; '.join(changes[:4])}. {remedy}"
                )
        for name, fact in facts.items():
            if "fingerprint" in fact and recorded[name]["fingerprint"] != fact["fingerprint"]:
                raise HumorJaxError(
                    f"{self.path} holds a run with different {name}: it began with "
                    f"{recorded[name]['name']} as that was then. {remedy}"
                )
