"""Writing a model as a self-contained folder, which works without its run or its encoder."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

import jax

from humor_jax.data.profile import EXAMPLES_FILE, PROFILE_FILE, Examples
from humor_jax.data.seen import SEEN_FILE
from humor_jax.errors import HumorJaxError
from humor_jax.export import onnx, stablehlo
from humor_jax.export.model_card import model_card
from humor_jax.export.portable import portable, remove_paths
from humor_jax.files import PathLike, is_remote, locate, require_vacant, staged
from humor_jax.pretrained.tensors import save_tensors
from humor_jax.runs import checksums, manifest
from humor_jax.runs.held_out import attached_files
from humor_jax.runs.stored import (
    HEAD_FILE,
    PARAMS_FILE,
    PROGRAM_FILE,
    Stored,
    StoredEnsemble,
    read_attached,
)

Format = Literal["safetensors", "onnx", "stablehlo"]
# A check is called with the export's folder once the ONNX graphs are in it. It raises an error to
# cancel the export, or returns entries to add to the export's summary.
Check = Callable[[Path], dict[str, Any]]

_CARD = "README.md"
# Every file that an export of any format can hold, in its folder or in a member's.
FILE_NAMES = (
    *(manifest.NAME, _CARD, SEEN_FILE, PROFILE_FILE, EXAMPLES_FILE),
    *("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("vectors.json", "vectors.f32", "words.txt"),
    *("model.safetensors", HEAD_FILE, PARAMS_FILE, PROGRAM_FILE),
    *("model.onnx", onnx.WEIGHTS_FILE, "scoring.json", onnx.SCRIPT_FILE),
)


def require_exportable(stored: Stored, kind: str | None, int8: bool) -> None:
    if kind not in (None, *get_args(Format)):
        raise HumorJaxError(f"format is {kind!r}, not safetensors, onnx or stablehlo.")
    if int8 and kind != "onnx":
        raise HumorJaxError("--int8 needs --format onnx.")
    if kind == "onnx":
        onnx.require_convertible(stored, int8)
    elif kind and (graph := next((model for model in stored.models if model.is_onnx), None)):
        raise HumorJaxError(
            f"{graph.folder} is an ONNX export, which cannot become {kind} again. Export the run "
            "that it was made from."
        )


def export(
    stored: Stored,
    target: PathLike,
    kind: Format | None = None,
    headlines: bool = False,
    int8: bool = False,
    check: Check | None = None,
) -> None:
    """Write the model to the folder `target`. If anything fails, nothing is left there.

    Without a `kind`, an ONNX export is copied and any other model becomes safetensors. The text of
    the training rows is included only with `headlines`.
    """
    if headlines and not read_attached(stored, EXAMPLES_FILE, Examples):
        raise HumorJaxError(
            "This model holds no training headlines to export. Add --calibrate, which reads them "
            "from the data again."
        )
    require_vacant(target)
    with _local_scratch(target) as folder:
        _write_models(stored, folder, kind, int8)
        checked = check(folder) if check else {}
        stored = replace(stored, summary=stored.summary | checked)
        _describe(stored, folder, kind, headlines, int8)


@contextmanager
def _local_scratch(target: PathLike) -> Iterator[Path]:
    """Give a local folder to write in, which becomes `target` unless an error is raised."""
    if not is_remote(target):
        with staged(target) as scratch:
            yield scratch
        return
    with tempfile.TemporaryDirectory() as local:
        yield Path(local)
        # A bucket cannot rename a folder into place. The manifest is uploaded last instead, since
        # a half-uploaded export cannot be opened without it.
        for name in sorted(_files(Path(local)), key=lambda name: name == manifest.NAME):
            locate(Path(local, name)).copy(locate(target) / name)


def _format_of(stored: Stored, kind: Format | None) -> Format:
    is_onnx = stored.models and all(model.is_onnx for model in stored.models)
    return kind or ("onnx" if is_onnx else "safetensors")


def _write_models(stored: Stored, folder: Path, kind: Format | None, int8: bool) -> None:
    """Write the weights, tokenizer and any graph of the model, or of each ensemble member."""
    folder.mkdir(parents=True, exist_ok=True)
    if is_onnx := _format_of(stored, kind) == "onnx":
        onnx.write_files(stored, folder, int8)
    if isinstance(stored, StoredEnsemble):
        for name, member in stored.members.items():
            _write_models(member, folder / "members" / name, kind, int8)
    elif not is_onnx:
        pretrained = stored.pretrained
        pretrained.save_inputs(folder)
        remove_paths(folder)
        if kind == "stablehlo":
            params = stored.all_params()
            takes_vectors = pretrained.vectors is not None
            program = stablehlo.serialize(stored.model, params, takes_vectors, stored.data.bounds)
            (folder / PROGRAM_FILE).write_bytes(program)
            save_tensors(folder / PARAMS_FILE, params)
        else:
            save_tensors(folder / HEAD_FILE, pretrained.save_weights(folder, stored.params))


def _describe(
    stored: Stored, folder: Path, kind: Format | None, headlines: bool, int8: bool
) -> None:
    """Write the records of the training rows, the model card, and last of all the manifest."""
    for name, content in attached_files(stored).items():
        if headlines or name != EXAMPLES_FILE:
            (folder / name).write_bytes(content)
    if int8:  # An ensemble is measured as a whole, so its members get an empty entry.
        stored = replace(stored, summary={"int8": {}} | stored.summary)
    public, own_format = portable(stored), _format_of(stored, kind)
    card = model_card(public, has_script=own_format == "onnx")
    (folder / _CARD).write_text(card, encoding="utf-8", errors="replace")
    facts: dict[str, Any] = {"format": manifest.EXPORT_FORMAT, "kind": own_format}
    if isinstance(stored, StoredEnsemble):
        facts["kind"] = "ensemble"
        for name, member in stored.members.items():
            _describe(member, folder / "members" / name, kind, headlines, int8)
    else:
        facts |= {"jax": jax.__version__, "config": public.models[0].config.model_dump(mode="json")}
    # The card and the script get no checksum, since users may edit or remove them. The checksums
    # of a member's files are in that member's own manifest.
    files = [name for name in _files(folder) if Path(name).name not in (_CARD, onnx.SCRIPT_FILE)]
    own = [n for n in files if not n.startswith("members/") or Path(n).name == manifest.NAME]
    recorded = {name: checksums.of_file(locate(folder / name)) for name in own}
    facts |= {"summary": public.summary, "files": files, "checksums": recorded}
    manifest.write_manifest(folder, facts)


def _files(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
