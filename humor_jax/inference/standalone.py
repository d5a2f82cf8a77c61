"""Grade edited headlines, or texts, with the ONNX model in this folder. This is its score.py.

    pip install onnxruntime tokenizers numpy
    python score.py FILE.csv

The file has the columns `original` ("Senate passes <budget/> bill"), `edit` ("nap") and, if you
like, `id`. It prints `id,pred`. Pairs have original1, edit1, original2 and edit2, and `pred` then
says which is funnier. From Python:

    from score import Model, parse
    Model("path/to/this/folder").grades([parse("Senate passes <budget/> bill", "nap")])

A model of whole texts reads `text`, or `chosen` and `rejected`, and `parse_text` takes a text.
Columns that had other names in training have those names here too.
"""

import codecs
import csv
import io
import json
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import tokenizers
from numpy.typing import ArrayLike, NDArray

SETTINGS_FILE, GRAPH_FILE, TOKENIZER_FILE = "scoring.json", "model.onnx", "tokenizer.json"
TOKENS_PER_CALL = 1024
MARKERS = {"edit": "^", "original": "<"}
SPAN = re.compile(r"<(?!(?:br|BR|hr|wbr) */>|\w+ +[\w-]+=)([^<]*?)/>")  # No HTML tag is one.

# A headline cut at its span, and what takes the span's place: before, word, after, replacement.
Edit = tuple[str, str, str, str]


class View(NamedTuple):
    """A sequence for the encoder. The view is `begin:end` of it, and the span `start:stop`."""

    tokens: tuple[int, ...]
    second: int  # Where token type 1 starts.
    begin: int
    end: int
    start: int
    stop: int


class Tokenizer:
    """Either version of `tokenizers`. A typed `<mask>` or `[SEP]` stays text."""

    def __init__(self, path: Path) -> None:
        backend: Any = tokenizers.Tokenizer.from_file(str(path))
        self.has_offsets = tokenizers.__version__.startswith("0.")
        if self.has_offsets:
            backend.encode_special_tokens = True
            self.encode = partial(backend.encode, add_special_tokens=False)
        else:
            backend = backend.compile()
            self.encode = partial(
                backend.encode, add_special_tokens=False, encode_special_tokens=True
            )
        self.spelling = backend.id_to_token

    def locate(self, before: str, span: str, after: str) -> tuple[list[int], list, int, int]:
        """The text's ids, the characters that each covers, and where the span starts and ends."""
        encoded = self.encode(before + span + after)
        if self.has_offsets:
            return encoded.ids, encoded.offsets, len(before), len(before + span)
        # Version 1 gives no offsets, so characters are counted in the tokens' own spellings.
        pieces = self._pieces(encoded)
        starts = ["".join(self._pieces(self.encode(text))) for text in (before, before + span)]
        if not all(map("".join(pieces).startswith, starts)):
            raise ValueError(f"finding the span {span!r} needs: pip install 'tokenizers<1'")
        offsets = list(pairwise(accumulate(map(len, pieces), initial=0)))
        return list(encoded.ids), offsets, len(starts[0]), len(starts[1])

    def _pieces(self, encoded: Any) -> list[str]:
        return [re.sub("^##(?=.)", "", self.spelling(token)) for token in encoded.ids]


class Model:
    """One model, or an ensemble of those in `members/`."""

    def __init__(self, folder: str | Path) -> None:
        folder = Path(folder)
        self.settings = json.loads((folder / SETTINGS_FILE).read_bytes())
        self.features: list[str] = self.settings["features"]  # The numbers that each edit needs.
        self.whole_texts: bool = self.settings.get("whole_texts", False)
        self.members = {n: Model(folder / "members" / n) for n in self.settings.get("weights", ())}
        if "weights" not in self.settings:
            self.tokenizer = Tokenizer(folder / TOKENIZER_FILE)
            self.session = onnxruntime.InferenceSession(
                folder / GRAPH_FILE, providers=["CPUExecutionProvider"]
            )

    def column(self, usual: str) -> str:
        return self.settings.get("columns", {}).get(usual, usual)

    def grades(self, edits: Sequence[Edit], features: ArrayLike = ()) -> NDArray:
        """A grade for each edit. `features` has a row for each edit, if the model reads any."""
        features = np.asarray(features, np.float32).reshape(len(edits), len(self.features))
        if "weights" in self.settings:
            grades = np.full(len(edits), self.settings["bias"], np.float32)
            for name, member in self.members.items():
                own = features[:, [self.features.index(column) for column in member.features]]
                grades += self.settings["weights"][name] * member.grades(edits, own)
        else:
            grades = self.run("grades", edits, features)
        if not np.isfinite(grades).all():
            raise ValueError("a grade is not finite; are the features far out of range?")
        return grades.clip(*self.settings["scale"])

    def run(
        self,
        output: str,
        edits: Sequence[Edit],
        features: NDArray,
        report: Callable[[float], None] = lambda share_done: None,
    ) -> NDArray:
        """The graph's `grades`, before they are clipped, or its `embeddings`."""
        views = [self.views(edit) for edit in edits]
        wanted = [argument.name for argument in self.session.get_inputs()]
        order, results = [], []
        for batch in batches(views):
            inputs = padded([views[i] for i in batch]) | {"features": features[batch]}
            results += self.session.run([output], {name: inputs[name] for name in wanted})
            order += batch
            report(len(order) / len(edits))
        return np.concatenate(results)[np.argsort(order)] if edits else np.zeros(0, np.float32)

    def views(self, edit: Edit) -> list[View]:
        opening, between, closing = (self.settings[k] for k in ("opening", "between", "closing"))
        parts, shift = [self._tokens(edit, view) for view in self.settings["views"]], len(opening)
        if self.settings["joint"]:  # The original and then the edit, in one sequence.
            (new, new_start, new_stop), (old, old_start, old_stop) = parts
            tokens = (*opening, *old, *between, *new, *closing)
            middle, end = shift + len(old) + len(between), len(tokens)
            second = middle if self.settings["has_types"] else end
            views = [
                View(tokens, second, middle, end, middle + new_start, middle + new_stop),
                View(tokens, second, 0, middle, shift + old_start, shift + old_stop),
            ]
        else:
            views = []
            for ids, start, stop in parts:
                tokens = (*opening, *ids, *closing)
                views.append(View(tokens, len(tokens), 0, len(tokens), shift + start, shift + stop))
        if (length := longest(views)) > self.settings["max_length"]:
            what = f"headline {''.join(edit[:3])[:60]!r} with the edit {edit[3][:30]!r}"
            raise ValueError(
                f"the {f'text {edit[3][:60]!r}' if self.whole_texts else what} makes "
                f"{length} tokens; the encoder takes {self.settings['max_length']}"
            )
        return views

    def _tokens(self, edit: Edit, view: str) -> tuple[list[int], int, int]:
        """A view's ids without the special tokens around them, and its span's start and stop."""
        before, span, after = self._text(edit, view)
        if view == "context":  # The mask stands for the span and the space before it.
            left, right = (self.tokenizer.encode(side).ids for side in (before.rstrip(), after))
            return [*left, self.settings["mask"], *right], len(left), len(left) + 1
        ids, offsets, first, last = self.tokenizer.locate(before, span, after)
        if inside := [i for i, (a, b) in enumerate(offsets) if a < last and b > first]:
            return ids, inside[0], inside[-1] + 1
        at = sum(b <= first for _, b in offsets)  # The tokenizer dropped the whole span.
        return [*ids[:at], self.settings["unknown"], *ids[at:]], at, at + 1

    def _text(self, edit: Edit, view: str) -> tuple[str, str, str]:
        """What stands before a view's span, in it and after it, with any markers and template."""
        before, word, after, replacement = edit
        span = replacement if view == "edit" else word
        fields = {"{original}": before + word + after, "{span}": word, "{edit}": replacement}
        if self.settings["marked"] and view in MARKERS:
            before = f"{before.rstrip()} {MARKERS[view]} ".lstrip()
            after = f" {MARKERS[view]} {after.lstrip()}".rstrip()
        fields["{headline}"] = before + span + after
        lead, tail = (
            re.sub(r"\{\w+\}", lambda field: fields[field[0]], side)
            for side in self.settings["template"].rsplit("{headline}", 1)
        )
        return lead + before, span, after + tail


def longest(views: Sequence[View]) -> int:
    return max(len(view.tokens) for view in views)


def batches(views: Sequence[Sequence[View]]) -> Iterator[list[int]]:
    """Only edits of one length go together, so that no edit's padding depends on the others."""
    by_length = defaultdict(list)
    for index in sorted(range(len(views)), key=lambda i: views[i][-1]):  # Equal originals meet.
        by_length[longest(views[index])].append(index)
    for length, indices in by_length.items():
        calls = -(-len(indices) * len(views[0]) * length // TOKENS_PER_CALL)
        yield from (part.tolist() for part in np.array_split(indices, min(calls, len(indices))))


def padded(views: Sequence[Sequence[View]]) -> dict[str, NDArray]:
    """The graph's inputs for some edits, with a row for each distinct sequence."""
    rows: dict[tuple[tuple[int, ...], int], int] = {}
    spans = [[(rows.setdefault(v[:2], len(rows)), *v[2:]) for v in own] for own in views]
    tokens, types, mask = np.zeros((3, len(rows), max(map(longest, views))), np.int64)
    for (ids, second), row in rows.items():
        tokens[row, : len(ids)], types[row, second : len(ids)], mask[row, : len(ids)] = ids, 1, 1
    return {"tokens": tokens, "types": types, "mask": mask, "spans": np.array(spans, np.int64)}


def tidy(text: str) -> str:
    """Single plain spaces and composed accents, as in training."""
    return " ".join(unicodedata.normalize("NFC", re.sub("[\0\ufeff\u200b]", "", text)).split())


def parse(headline: str, replacement: str) -> Edit:
    headline = tidy(re.sub("<(?:br|BR) */>", " ", headline))
    pieces, replacement = SPAN.split(headline), tidy(replacement)
    if len(pieces) != 3 or not pieces[1].strip():
        raise ValueError("the headline must mark exactly one span, as in <word/>")
    if not replacement:
        raise ValueError("the edit is empty")
    before, word, after = pieces
    kept, new = (
        set(re.findall(r"\w+", text.lower())) for text in (f"{before} {after}", replacement)
    )
    if " " in replacement and len(kept & new) > len(kept) / 2:
        raise ValueError("the edit repeats the headline; give only what replaces the span")
    return before, word.strip(), after, replacement


def parse_text(text: str) -> Edit:
    """A whole text is an edit whose span is everything."""
    if not (text := tidy(text)):
        raise ValueError("the text is empty")
    return "", text, "", text


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def read_rows(path: Path) -> list[dict[str, str]]:
    """The rows of a file with commas, semicolons or tabs between its cells."""
    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig").lstrip()
    except UnicodeDecodeError:
        raise ValueError('it is not UTF-8 text; save it as "CSV UTF-8"') from None
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    header, rows = [column_key(name) for name in next(lines, [])], []
    for cells in lines:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise ValueError(f"line {lines.line_num} has more cells than the header")
        if any(cell.strip() for cell in cells):
            rows.append(dict(zip(header, cells + [""] * len(header), strict=False)))
    if not rows:
        raise ValueError("it has no rows")
    return rows


def cell(row: dict[str, str], *names: str) -> str:
    """From the first of these columns that the file has."""
    for key in map(column_key, names):
        if key in row:
            return row[key]
    raise ValueError(f"there is no column {names[0]}")


def predict(model: Model, rows: Sequence[dict[str, str]]) -> list[str]:
    if model.whole_texts:
        read: Callable[..., Edit] = parse_text
        text, chosen, rejected = map(model.column, ("text", "chosen", "rejected"))
        columns = {"": [text], "1": [chosen], "2": [rejected]}
    else:
        read, names = parse, [model.column("original"), model.column("edit")]
        columns = {side: [name + side for name in names] for side in ("", "1", "2")}
    has_one, has_two = (column_key(columns[side][0]) in rows[0] for side in ("", "1"))
    sides = ["1", "2"] if has_two and not has_one else [""]
    edits, features = [], []
    for number, row in enumerate(rows, 1):
        try:
            for side in sides:
                edits.append(read(*(cell(row, name) for name in columns[side])))
                features.append([float(cell(row, name + side, name)) for name in model.features])
        except ValueError as error:
            raise ValueError(f"row {number}: {error}") from None
    grades = model.grades(edits, features)
    if len(sides) == 1:
        return [f"{grade:.6f}" for grade in grades]
    tie = "0" if model.whole_texts else "1"  # The chosen text always comes first.
    return ["2" if b > a else "1" if a > b else tie for a, b in grades.reshape(-1, 2)]


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    try:
        rows = read_rows(Path(sys.argv[1]))
        model = Model(Path(__file__).parent)
        answers = predict(model, rows)
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"Could not grade {sys.argv[1]}: {error}.")
    key = column_key(model.column("id"))
    ids = [row.get(key, str(number)).strip() for number, row in enumerate(rows, 1)]
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerows([("id", "pred"), *zip(ids, answers, strict=True)])
    sys.stdout.buffer.write(table.getvalue().encode())


if __name__ == "__main__":
    main()
