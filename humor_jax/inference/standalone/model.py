"""Grading edits with the ONNX graph and the tokenizer of an export."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tokenizers
from numpy.typing import ArrayLike, NDArray

from humor_jax.preprocessing import (
    Edit,
    Encoded,
    Parts,
    Tokenizer,
    TokenView,
    ViewSettings,
    build_views,
    read_edit,
    why_too_long,
)

SETTINGS_FILE, GRAPH_FILE, TOKENIZER_FILE = "scoring.json", "model.onnx", "tokenizer.json"
_MANIFEST_FILE = "humor_jax.json"
_TOKENS_PER_CALL = 1024

parse = read_edit  # The name under which applications import it from score.py.


class TooManyTokensError(ValueError):
    """Raised when `edit` has more tokens than the encoder takes."""

    def __init__(self, edit: Edit, reason: str) -> None:
        super().__init__(edit, reason)
        self.edit, self.reason = edit, reason

    def __str__(self) -> str:
        return self.reason


class _TokenizerV0(Tokenizer):
    """An export's tokenizer under version 0 of the tokenizers library, which training uses."""

    def __init__(self, path: Path) -> None:
        backend = tokenizers.Tokenizer.from_file(str(path))
        backend.encode_special_tokens = True  # A typed `<mask>` or `[SEP]` stays text.
        self._encode = partial(backend.encode, add_special_tokens=False)

    def split(self, texts: list[str]) -> Iterator[Encoded]:
        return ((each.ids, each.offsets) for each in map(self._encode, texts))


class _TokenizerV1(Tokenizer):
    """An export's tokenizer under version 1 of the library, which gives no character offsets.

    Offsets are therefore counted in the tokens' own spellings, laid end to end. The span starts
    where the spelling of the text before it ends.
    """

    def __init__(self, path: Path) -> None:
        backend = tokenizers.Tokenizer.from_file(str(path)).compile()  # type: ignore[attr-defined]
        self._encode = partial(backend.encode, add_special_tokens=False, encode_special_tokens=True)
        self._token = backend.id_to_token

    def ids(self, texts: list[str]) -> list[list[int]]:
        return [self._encode(text).ids for text in texts]

    def split(self, texts: list[str]) -> Iterator[Encoded]:
        for text in texts:
            ids = self._encode(text).ids
            yield ids, list(pairwise(accumulate(map(len, self._spellings(ids)), initial=0)))

    def span_bounds(self, parts: Parts, ids: list[int]) -> tuple[int, int]:
        before, span, _ = parts
        whole, to_start, to_end = (
            "".join(self._spellings(own)) for own in (ids, *self.ids([before, before + span]))
        )
        if not (whole.startswith(to_start) and whole.startswith(to_end)):
            raise ValueError(f"finding the span {span[:60]!r} needs: pip install 'tokenizers<1'")
        return len(to_start), len(to_end)

    def _spellings(self, ids: list[int]) -> list[str]:
        """Each token as the vocabulary spells it, without the `##` that continues a word."""
        return [re.sub("^##(?=.)", "", self._token(token)) for token in ids]


def _open_tokenizer(path: Path, settings: dict[str, Any]) -> Tokenizer:
    tokenizer = (_TokenizerV0 if tokenizers.__version__.startswith("0.") else _TokenizerV1)(path)
    for name in "opening", "between", "closing":
        setattr(tokenizer, name, tuple(settings[name]))
    for name in {"unknown", "mask", "max_length", "has_types"} & settings.keys():
        setattr(tokenizer, name, settings[name])
    return tokenizer


class Model:
    """An exported model, or an ensemble of the exported models in its folder `members/`.

    With `verify`, a file that does not have the checksum that the export recorded is refused.
    """

    def __init__(self, folder: str | Path, verify: bool = True) -> None:
        folder = Path(folder)
        if verify:
            _verify_checksums(folder)
        self.settings = settings = json.loads((folder / SETTINGS_FILE).read_bytes())
        self.features: list[str] = settings["features"]  # The numeric columns that it also reads.
        self.whole_texts: bool = settings.get("whole_texts", False)
        self.is_ensemble = "weights" in settings
        self.members = {
            name: Model(folder / "members" / name, verify) for name in settings.get("weights", ())
        }
        if not self.is_ensemble:
            self.tokenizer = _open_tokenizer(folder / TOKENIZER_FILE, settings)
            self.session = onnxruntime.InferenceSession(
                folder / GRAPH_FILE, providers=["CPUExecutionProvider"]
            )

    def grades(self, edits: Sequence[Edit], features: ArrayLike = ()) -> NDArray:
        """Grade each edit. If the model reads `features`, give a row of them for each edit."""
        features = np.asarray(features, np.float32).reshape(len(edits), len(self.features))
        if self.is_ensemble:
            grades = np.full(len(edits), self.settings["bias"], np.float32)
            for name, member in self.members.items():
                own = features[:, [self.features.index(column) for column in member.features]]
                grades += self.settings["weights"][name] * member.grades(edits, own)
        else:
            grades = self.run("grades", edits, features)
        if not np.isfinite(grades).all():
            raise ValueError("a grade is not finite, perhaps because a feature is far out of range")
        return grades.clip(*self.settings["scale"])

    def check(self, edit: Edit) -> None:
        """Raise a ValueError if this model, or any member of this ensemble, cannot take `edit`."""
        for member in self.members.values():
            member.check(edit)
        if not self.is_ensemble:
            self.views(edit)

    def run(
        self,
        output: str,
        edits: Sequence[Edit],
        features: NDArray,
        report: Callable[[float], None] = lambda share_done: None,
    ) -> NDArray:
        """Compute one output of the graph: `grades`, which are not yet clipped, or `embeddings`."""
        views = [self.views(edit) for edit in edits]
        wanted = [argument.name for argument in self.session.get_inputs()]
        order, results = [], []
        for batch in _batches(views):
            inputs = padded([views[i] for i in batch]) | {"features": features[batch]}
            results += self.session.run([output], {name: inputs[name] for name in wanted})
            order += batch
            report(len(order) / len(edits))
        return np.concatenate(results)[np.argsort(order)] if edits else np.zeros(0, np.float32)

    def views(self, edit: Edit) -> list[TokenView]:
        """The token sequences that the encoder reads for one edit."""
        edit, settings = Edit(*edit), self.settings
        names, marked, joint = settings["views"], settings["marked"], settings["joint"]
        how = ViewSettings(names, marked, joint, settings["template"], settings.get("max_tokens"))
        (views,) = build_views([edit], how, self.tokenizer)
        if reason := why_too_long(edit, views, self.tokenizer):
            raise TooManyTokensError(edit, reason)
        return views


def padded(views: Sequence[Sequence[TokenView]]) -> dict[str, NDArray]:
    """Make the graph's inputs from the views of some edits. Equal sequences share a row."""
    rows: dict[tuple[tuple[int, ...], int], int] = {}
    spans = [[(rows.setdefault(v[:2], len(rows)), *v[2:]) for v in own] for own in views]
    tokens, types, mask = np.zeros((3, len(rows), max(map(_longest, views))), np.int64)
    for (ids, second), row in rows.items():
        tokens[row, : len(ids)], types[row, second : len(ids)], mask[row, : len(ids)] = ids, 1, 1
    return {"tokens": tokens, "types": types, "mask": mask, "spans": np.array(spans, np.int64)}


def _batches(views: Sequence[Sequence[TokenView]]) -> Iterator[list[int]]:
    """Group edits of equal length, so that no edit's padding depends on the other edits."""
    by_length = defaultdict(list)
    # Sorting brings together the edits that share their last view, such as the original headline.
    for index in sorted(range(len(views)), key=lambda i: views[i][-1]):
        by_length[_longest(views[index])].append(index)
    for length, indices in by_length.items():
        calls = -(-len(indices) * len(views[0]) * length // _TOKENS_PER_CALL)
        yield from (part.tolist() for part in np.array_split(indices, min(calls, len(indices))))


def _longest(views: Sequence[TokenView]) -> int:
    return max(len(ids) for ids, *_ in views)


def _verify_checksums(folder: Path) -> None:
    """Compare each file's CRC-32 with the one in the manifest. This shows damage, not forgery."""
    try:
        recorded = json.loads((folder / _MANIFEST_FILE).read_bytes())["checksums"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{folder / _MANIFEST_FILE} is damaged; copy the export again") from None
    for name, expected in recorded.items():
        checksum = 0
        with (folder / name).open("rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
        if f"{checksum:08x}" != expected:
            raise ValueError(
                f"{folder / name} does not have the checksum that was recorded, so it is damaged "
                "or was edited; copy the export again"
            )
