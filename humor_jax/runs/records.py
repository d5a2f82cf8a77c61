"""The schemas of a stored model's JSON files. A file may hold other keys too, which are kept."""

import json
import logging
from typing import Annotated, Any, Literal

from etils import epath
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from humor_jax.errors import HumorJaxError

MAX_RECORD_BYTES = 1 << 20  # A manifest or a summary usually has a few thousand bytes.

log = logging.getLogger(__name__)


def _inside(name: str) -> str:
    """Refuse a path that could leave the folder. On Windows, a backslash or a colon could too."""
    if set(name) & set("\0\\:") or {"", ".", ".."} & set(name.split("/")):
        raise ValueError("it must name something inside the folder")
    return name


Inside = Annotated[str, Field(max_length=255), AfterValidator(_inside)]
Step = Annotated[int, Field(ge=0, lt=2**63)]
# `fail_fast` stops at a collection's first fault. Otherwise pydantic would describe all of them.
Metrics = Annotated[dict[str, float | None], Field(fail_fast=True)]
Checksums = Annotated[dict[Inside, str], Field(fail_fast=True)]


class StoredJson(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class Origin(StoredJson):
    name: str
    fingerprint: str


class EncoderOrigin(Origin):
    revision: str | None


class DataFacts(StoredJson):
    format: int = 2
    kind: str
    fingerprint: str = ""
    train_rows: int = 0
    funlines_rows: int = 0
    inherited_rows: int = 0


class IntervalFacts(StoredJson):
    centre: float
    size: Annotated[float, Field(gt=0)]
    slope: float
    below: float
    above: float
    scale: Annotated[list[float], Field(min_length=2, max_length=2)] = [0, 3]


class RefitFacts(StoredJson):
    dev_fingerprints: Annotated[list[str], Field(fail_fast=True)] = []  # Only in format 2.


class FoldFigures(StoredJson):
    count: int
    mean: Metrics
    spread: Metrics
    fingerprint: str


class Summary(StoredJson):
    dev: Metrics
    interval: IntervalFacts | None = None
    best_step: Step | None = None
    folds: FoldFigures | None = None
    refit: RefitFacts | None = None
    data: DataFacts = DataFacts(kind="")
    encoder: EncoderOrigin | None = None


class EnsembleSummary(Summary):
    weights: Annotated[dict[Inside, float], Field(fail_fast=True)]
    bias: float
    reading: dict[str, Any] = {}  # The keys of `data` that say how its files are read.


class Manifest(StoredJson):
    kind: Literal["run", "adaptation", "ensemble", "safetensors", "stablehlo", "onnx"]
    checksums: Checksums = {}
    files: Annotated[list[Inside], Field(fail_fast=True, max_length=20_000)] = []
    config: dict[str, Any] = {}
    summary: Summary | None = None
    data: Origin | None = None
    encoder: EncoderOrigin | None = None
    refit: RefitFacts | None = None
    precision: Literal["float32", "bfloat16"] | None = None
    jax: str = ""


class MetricsLine(StoredJson):
    step: Step
    loss: float = 0.0
    dev_rmse: float | None = None


def checked(value: Any, record: type[StoredJson], origin: object) -> dict[str, Any]:
    """Return `value` unchanged if it fits the schema `record`. `origin` names it in the error."""
    try:
        record.model_validate(value)
        json.dumps(value, allow_nan=False)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))[:100] or "its content"
        raise HumorJaxError(f"{origin} is damaged: {key}: {fault['msg']}.") from None
    except ValueError:
        raise HumorJaxError(f"{origin} is damaged: it holds a number that is not finite.") from None
    return value


def read_history(path: epath.Path) -> list[dict[str, Any]]:
    """The lines of a run's metrics.jsonl. A damaged line is skipped, and the model still opens."""
    if not path.exists():
        return []
    history, damaged = [], []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):  # The run is still writing this line, or was killed in it.
                break
            try:
                MetricsLine.model_validate_json(line)
                history.append(json.loads(line))
            except ValidationError:
                damaged.append(number)
    if damaged:
        log.warning(
            "%s is damaged: left out %d lines, from line %d.", path, len(damaged), damaged[0]
        )
    return history
