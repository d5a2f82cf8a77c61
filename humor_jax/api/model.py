"""`load`, and the `Model` that it returns."""

import copy
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from humor_jax.api.arguments import require_path
from humor_jax.api.recorded_data import source_for
from humor_jax.config.schema import DataConfig
from humor_jax.data.checks import Skipped
from humor_jax.data.differences import parse_edits, parse_texts
from humor_jax.data.headlines import Edit, parse_edit
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows, read_rows, rows_from_frame
from humor_jax.data.splits import evaluation_rows
from humor_jax.data.tables import column_key
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.inference.details import Details, repeated
from humor_jax.inference.scorers import open_scorer
from humor_jax.runs.feature_cache import DiskStore
from humor_jax.runs.held_out import unseen_rows, unseen_split
from humor_jax.runs.stored import Stored, open_stored
from humor_jax.runtime import host
from humor_jax.suggestions.gate import Gate
from humor_jax.suggestions.suggester import Suggester, Words

if TYPE_CHECKING:
    import pandas as pd

    from humor_jax.data.sources import Data

Texts = str | Iterable[str]
Features = Mapping[str, ArrayLike]

log = logging.getLogger(__name__)


class Model:
    """Grades edited headlines, or whole texts. Get one from `load` or `train`."""

    def __init__(self, stored: Stored, precision: str = "float32", warm: bool = False) -> None:
        self._stored, self._scorer = stored, open_scorer(stored, precision)
        gate = Gate()
        self._details, self._suggester = Details(stored, self._scorer, gate), Suggester(gate)
        if warm:
            self._scorer.warm()

    @property
    def summary(self) -> dict[str, Any]:
        """How the model was trained and what it scored on dev, as in `summary.json`."""
        return copy.deepcopy(self._stored.summary)

    @property
    def whole_texts(self) -> bool:
        """Whether it grades whole texts, and not edits of headlines."""
        return self._stored.data.whole_texts

    def score(
        self, headlines: Texts, edits: Texts | None = None, *, features: Features | None = None
    ) -> NDArray:
        """A grade from 0 to 3 for each edit. One headline may stand for them all.

        A headline with a marked `<span/>` takes the replacement as its edit. A plain headline
        takes the whole edited headline. A model of whole texts takes the texts alone, and gives a
        rating, a probability or a score to rank by.

        A model trained with `data.features` also needs `features`: a frame or a dictionary with,
        for each of those columns, a number for each edit or one for all.
        """
        parsed = self._parse(headlines, edits)
        self._details.warn_of_unfamiliar(parsed)
        return self._scorer.grades(parsed, features=self._features(features, len(parsed)))

    def describe(
        self, headlines: Texts, edits: Texts | None = None, *, features: Features | None = None
    ) -> list[dict[str, Any]]:
        """For each edit, what `score --json` prints.

        That is its `grade`, an 80% interval from `low` to `high`, its `percentile` among the
        training edits, and why it is `unfamiliar`, if it is.
        """
        parsed = self._parse(headlines, edits)
        return self._details.describe(parsed, self._features(features, len(parsed)))

    def explain(
        self,
        headlines: Texts,
        edits: Texts | None = None,
        *,
        features: Features | None = None,
        allow_offensive: bool = False,
    ) -> list[dict[str, Any]]:
        """`describe`, with the effect of each of the `words` and the `nearest` training edits.

        Those pass the checks of `suggest`, unless `allow_offensive`.
        """
        parsed = self._parse(headlines, edits)
        return self._details.explain(parsed, self._features(features, len(parsed)), allow_offensive)

    def suggest(
        self,
        headline: str,
        top: int = 5,
        *,
        allow_offensive: bool = False,
        proposer: PathLike = "roberta-base",
        features: Features | None = None,
        words: Words | None = None,
        block: Words | None = None,
    ) -> list[dict[str, Any]]:
        """The `top` funniest edits that it finds, each with `original`, `edit` and `grade`.

        It raises `HumorJaxError` for a headline that it will not edit, such as one about a death;
        `allow_offensive` lifts its checks. A marked span fixes the place. `words` replaces its list
        of harmless words and `block` takes words out: each is a file or a list. `proposer` is the
        masked language model, by hub id or folder, that says which words fit.
        """
        if not isinstance(headline, str):
            raise HumorJaxError(f"headline must be text, not {type(headline).__name__}.")
        (answer,) = self.suggest_each(
            headline,
            top,
            allow_offensive=allow_offensive,
            proposer=proposer,
            features=features,
            words=words,
            block=block,
        )
        if answer["refused"]:
            raise HumorJaxError(answer["refused"])
        return answer["suggestions"]

    def suggest_each(
        self,
        headlines: Texts,
        top: int = 5,
        *,
        allow_offensive: bool = False,
        proposer: PathLike = "roberta-base",
        features: Features | None = None,
        words: Words | None = None,
        block: Words | None = None,
    ) -> list[dict[str, Any]]:
        """`suggest` in batches: each `headline`, with its `suggestions` or why it was `refused`."""
        if self.whole_texts:
            raise HumorJaxError("suggest needs a model of edits, and this one grades whole texts.")
        require_path(proposer, "proposer")
        own, profile = self._features(features, 1), self._details.profile
        answers = self._suggester.suggest(
            _texts(headlines, "headlines"),
            top,
            lambda edits: self._scorer.grades(edits, features=repeated(own, len(edits))),
            profile.words if profile else {},
            allow_offensive=allow_offensive,
            proposer=str(proposer),
            words=words,
            block=block,
        )
        edited = [parse_edit(x["original"], "-") for a in answers for x in a["suggestions"][:1]]
        self._details.warn_of_unfamiliar([edit._replace(replacement=edit.word) for edit in edited])
        return answers

    def rank(
        self, headline: Texts, edits: Texts | None = None, *, features: Features | None = None
    ) -> list[tuple[str, float]]:
        """Each edit, or each whole text, with its grade, funniest first."""
        ranked = _texts(headline, "texts") if edits is None else _texts(edits, "edits")
        given = (ranked,) if edits is None else (headline, ranked)
        grades = self.score(*given, features=features)
        return [(ranked[i], float(grades[i])) for i in np.argsort(-grades, kind="stable")]

    def embed(
        self, headlines: Texts, edits: Texts | None = None, *, features: Features | None = None
    ) -> NDArray:
        """A row for each edit: the vector that the head reads, or an ensemble's side by side."""
        parsed = self._parse(headlines, edits)
        return self._scorer.embeddings(parsed, self._features(features, len(parsed)))

    def predict(self, frame: "pd.DataFrame", *, interval: bool = False) -> "pd.DataFrame":
        """`id` and `pred` for a frame of either subtask, with the frame's own index.

        `interval` adds `low` and `high`: an 80% interval for the judges' mean grade.
        """
        import pandas as pd

        rows = rows_from_frame(frame, "The frame", False, self._stored.data)
        if len(rows) != len(frame):
            raise HumorJaxError("The frame has blank rows. Drop them first.")
        (columns,) = self.predict_rows([rows], interval)
        return pd.DataFrame(
            {"id": _ids(frame, column_key(rows.id_column)), **columns}, index=frame.index
        )

    def evaluate(
        self,
        frame: "pd.DataFrame | PathLike | Rows | None" = None,
        *,
        data: "Data | None" = None,
        split: Literal["dev", "test", "train"] = "dev",
    ) -> Metrics:
        """The task's metrics, as `evaluate --json` prints them.

        They are of a graded frame or file; or else of a `split` of `data`, which by default is
        what the model was trained on. Rows that it was trained on are left out, and counted in
        `left_out`. `split="train"` keeps them, and adds `training_figure`. `ungraded` counts the
        rows whose grade is empty.
        """
        if split not in ("dev", "test", "train"):
            raise HumorJaxError(f"split is {split!r}, not dev, test or train.")
        if frame is not None and data is not None:
            raise HumorJaxError("Name either a file or --data, not both.")
        stored = self._stored
        given = None if frame is None else [_graded_rows(frame, stored.data)]
        if split == "train":
            tables = given or evaluation_rows(source_for(stored, data), split)
            notes: Metrics = {"training_figure": True}
        else:
            tables, left_out, _ = (
                unseen_rows(stored, given)
                if given
                else unseen_split(stored, source_for(stored, data), split)
            )
            notes = {"left_out": left_out} if left_out else {}
        if ungraded := sum(len(rows.ungraded) for rows in tables):
            notes["ungraded"] = ungraded
        if not given:
            log.info("Evaluating on %s", " and ".join(rows.name for rows in tables))
        return self._scorer.evaluate(tables, None if given else DiskStore()) | notes

    def export(
        self,
        folder: PathLike,
        format: Literal["safetensors", "onnx", "stablehlo"] | None = None,
        *,
        int8: bool = False,
        headlines: bool = False,
        calibrate: bool = False,
        data: "Data | None" = None,
    ) -> None:
        """Write the model as a folder that needs nothing else. It must be new or empty.

        `format` is safetensors by default, and an ONNX export stays one. `int8` quantises an ONNX
        export. The training rows, which `explain` shows, go in only with `headlines`. `calibrate`
        fits the intervals again. `data` has the dev rows for that and for an ONNX export's check,
        if they are not where training found them.
        """
        from humor_jax.api.exports import export

        require_path(folder, "folder")
        export(self._stored, folder, format, int8, headlines, calibrate, data)

    def push_to_hub(
        self,
        repo_id: str,
        format: Literal["safetensors", "onnx", "stablehlo"] | None = None,
        *,
        private: bool = True,
        **options: Any,
    ) -> str:
        """Export the model to the Hugging Face hub in one commit, and return its address.

        `options` are those of `export`. `private` applies to a repository that is new.
        """
        from humor_jax.api.exports import push_to_hub

        return push_to_hub(self._stored, repo_id, private, format=format, **options)

    # These two serve the `predict` command, which has read and checked its rows already.

    def predict_rows(self, tables: Sequence[Rows], interval: bool) -> list[dict[str, NDArray]]:
        return self._details.predict(tables, interval)

    def readable_rows(self, rows: Rows, skipped: Skipped) -> Rows:
        rows.features(self._scorer.features, skipped)
        faults = self._scorer.unreadable(rows.edits) if len(rows) else {}
        for place, edit in enumerate(rows.edits):
            if edit in faults:
                skipped[rows.frame.index[place // rows.subtask]] = faults[edit]
        return rows.without(skipped)

    def _parse(self, headlines: Texts, edits: Texts | None) -> list[Edit]:
        if self.whole_texts and edits is not None:
            raise HumorJaxError("This model grades whole texts, with no edits.")
        if self.whole_texts:
            return parse_texts(_texts(headlines, "texts"))
        if edits is None:
            raise HumorJaxError(
                "This model grades headlines with edits, so edits must be text too."
            )
        edits = _texts(edits, "edits")
        if isinstance(headlines, str):
            headlines = [headlines] * len(edits)
        return parse_edits(_texts(headlines, "headlines"), edits)

    def _features(self, given: Any, count: int) -> NDArray | None:
        names = self._scorer.features
        if given is None or not names:
            return None
        try:
            columns = [
                np.broadcast_to(np.asarray(given[name], np.float32), count) for name in names
            ]
        except (LookupError, TypeError, ValueError):
            columns = []
        if not columns or not np.isfinite(columns).all():
            raise HumorJaxError(
                f"features must map each of {', '.join(names)} to a finite number, or to one for "
                f"each of the {count} edits."
            )
        return np.stack(columns, axis=1)


def load(
    model: PathLike,
    *,
    precision: Literal["float32", "bfloat16"] = "float32",
    revision: str | None = None,
    warm: bool = False,
) -> Model:
    """Open a run, an export or an ensemble, from a folder or by its Hugging Face hub id.

    `revision` is a hub branch, tag or commit. `warm` reads the weights and compiles the usual
    shapes now, so that no later call waits for that.
    """
    require_path(model, "model")
    if precision not in ("float32", "bfloat16"):
        raise HumorJaxError(f"precision is {precision!r}, not float32 or bfloat16.")
    if not isinstance(revision, str | None):
        raise HumorJaxError(f"revision must be a branch, a tag or a commit, not {revision!r}.")
    host.prepare()
    return Model(open_stored(model, revision), precision, warm)


def _graded_rows(frame: "pd.DataFrame | PathLike | Rows", data: DataConfig) -> Rows:
    if isinstance(frame, Rows):
        return frame
    if isinstance(frame, str | os.PathLike):
        return read_rows(frame, True, data)
    return rows_from_frame(frame, "The frame", True, data)


def _texts(value: Any, name: str) -> list[str]:
    if isinstance(value, str):
        return [value]
    # A frame would pass for the list of its column names.
    if (
        not isinstance(value, Iterable)
        or isinstance(value, bytes)
        or getattr(value, "ndim", 1) != 1
    ):
        raise HumorJaxError(f"{name} must be text or a list of texts, not {type(value).__name__}.")
    return list(value)


def _ids(frame: "pd.DataFrame", key: str) -> Any:
    """As the frame has them, and not as text."""
    for place, column in enumerate(frame.columns):
        if column_key(column) == key:
            return frame.iloc[:, place].array
    for level, name in enumerate(frame.index.names):
        if column_key(name) == key:
            return frame.index.get_level_values(level).array
    return range(1, len(frame) + 1)
