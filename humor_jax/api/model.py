"""`load`, and the `Model` that it returns."""

import copy
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from humor_jax.api import inputs
from humor_jax.api.arguments import require_path
from humor_jax.api.evaluation import evaluate
from humor_jax.api.inputs import FeatureColumns, Texts, as_list, naming_position
from humor_jax.data.checks import Skipped
from humor_jax.data.metrics import Metrics
from humor_jax.data.rows import Rows, rows_from_frame
from humor_jax.errors import HumorJaxError
from humor_jax.files import PathLike
from humor_jax.inference.details import Details, Shortlist, repeated
from humor_jax.inference.scorers import open_scorer
from humor_jax.preprocessing import Edit, column_key, parse_edit
from humor_jax.runs.stored import Stored, open_stored
from humor_jax.runtime import host
from humor_jax.runtime.forks import refuse_forked_child

if TYPE_CHECKING:
    import pandas as pd

    from humor_jax.config.recipes import RecipeLike
    from humor_jax.data.sources import Data
    from humor_jax.suggestions.suggester import Suggester, WordList

log = logging.getLogger(__name__)


class Model:
    """A trained model that grades edited headlines or whole texts. `load` and `train` return one.

    JAX cannot run in a process that was forked after a model was loaded, so the methods raise
    `HumorJaxError` there. Load the model in each worker, and not in their parent.
    """

    def __init__(self, stored: Stored, precision: str = "float32", warm: bool = False) -> None:
        self._stored, self._scorer = stored, open_scorer(stored, precision)
        self._details = Details(stored, self._scorer)
        if warm:
            self._scorer.warm()

    @property
    def summary(self) -> dict[str, Any]:
        """How the model was trained and what it scored on dev, as in `summary.json`."""
        return copy.deepcopy(self._stored.summary)

    @property
    def whole_texts(self) -> bool:
        """True if the model grades whole texts, and False if it grades edits of headlines."""
        return self._stored.data.whole_texts

    def score(
        self,
        headlines: Texts,
        edits: Texts | None = None,
        *,
        prompts: Texts | None = None,
        features: FeatureColumns | None = None,
    ) -> NDArray:
        """Return an array with a grade for each edit or text.

        A model of edits takes `edits`, and one headline for all of them or one for each. If a
        headline has a marked `<span/>`, its edit is the replacement. If it has none, its edit is
        the whole edited headline. On the task's data, grades run from 0 to 3.

        A model of whole texts takes the texts as its first argument, and no `edits`. It returns a
        rating, a probability or a score to rank by, depending on what it was trained on. If it was
        trained with a prompt column, pass `prompts`: one for all the texts, or one for each.

        A model trained with `data.features` also needs `features`. This is a DataFrame or a
        dictionary that gives each of those columns one number, or a number for each row.
        """
        parsed, table = self._parse(headlines, edits, prompts, features)
        with naming_position(parsed, self._scorer.noun):
            grades = self._scorer.grades(parsed, features=table)
        self._details.warn_of_unfamiliar(parsed)
        return grades

    def rank(
        self,
        headline: Texts,
        edits: Texts | None = None,
        *,
        prompts: Texts | None = None,
        features: FeatureColumns | None = None,
    ) -> list[tuple[str, float]]:
        """Return each edit or text with its grade, funniest first. The arguments are `score`'s.

        `model.rank(answers, prompts=question)[0]` is the best of several answers to one prompt.
        """
        ranked = as_list(headline, "texts") if edits is None else as_list(edits, "edits")
        given = (ranked,) if edits is None else (headline, ranked)
        grades = self.score(*given, prompts=prompts, features=features)
        return [(ranked[i], float(grades[i])) for i in np.argsort(-grades, kind="stable")]

    def describe(
        self,
        headlines: Texts,
        edits: Texts | None = None,
        *,
        prompts: Texts | None = None,
        features: FeatureColumns | None = None,
    ) -> list[dict[str, Any]]:
        """Like `score`, but return the dictionaries that `humor-jax score --json` prints.

        Each has the `grade`, an 80% interval from `low` to `high`, and the grade's `percentile`
        among the training rows. `unfamiliar` says why the input is unlike the training data. A
        value that does not apply is None.
        """
        parsed, table = self._parse(headlines, edits, prompts, features)
        with naming_position(parsed, self._scorer.noun):
            return self._details.describe(parsed, table)

    def explain(
        self,
        headlines: Texts,
        edits: Texts | None = None,
        *,
        prompts: Texts | None = None,
        features: FeatureColumns | None = None,
        allow_offensive: bool = False,
    ) -> list[dict[str, Any]]:
        """Like `describe`, with two more keys that explain each grade.

        `words` says how far the grade falls without each word. `nearest` lists the most similar
        training rows with their grades. Rows that fail the checks of `suggest` are left out of it,
        unless `allow_offensive` is set.
        """
        parsed, table = self._parse(headlines, edits, prompts, features)
        shortlist: Shortlist = islice if allow_offensive else self._suggester.gate.first_harmless
        with naming_position(parsed, self._scorer.noun):
            return self._details.explain(parsed, table, shortlist)

    def embed(
        self,
        headlines: Texts,
        edits: Texts | None = None,
        *,
        prompts: Texts | None = None,
        features: FeatureColumns | None = None,
    ) -> NDArray:
        """Return the vector that the head reads for each edit or text. The arguments are `score`'s.

        An ensemble's vector is its members' vectors, joined end to end.
        """
        parsed, table = self._parse(headlines, edits, prompts, features)
        with naming_position(parsed, self._scorer.noun):
            return self._scorer.embeddings(parsed, table)

    def suggest(
        self,
        headline: str,
        top: int = 5,
        *,
        allow_offensive: bool = False,
        proposer: PathLike = "roberta-base",
        features: FeatureColumns | None = None,
        words: "WordList | None" = None,
        block: "WordList | None" = None,
    ) -> list[dict[str, Any]]:
        """Search for edits of a headline, and return the `top` funniest.

        Each is a dictionary with `original`, `edit` and `grade`. If the headline has a marked
        `<span/>`, only that is edited. A headline on a sensitive subject, such as a death, raises
        `HumorJaxError`, unless `allow_offensive` is set.

        `words` replaces the packaged list of harmless words, and `block` removes words from it.
        Each is a file or a list. `proposer` is the hub id or the folder of the masked language
        model that judges which words fit.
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
        features: FeatureColumns | None = None,
        words: "WordList | None" = None,
        block: "WordList | None" = None,
    ) -> list[dict[str, Any]]:
        """Run `suggest` on many headlines in batches, and return a dictionary for each.

        It has the `headline` and its `suggestions`. A headline that cannot be edited raises no
        error: it has no suggestions, and `refused` gives the reason.
        """
        if self.whole_texts:
            raise HumorJaxError("suggest needs a model of edits, and this one grades whole texts.")
        require_path(proposer, "proposer")
        own, profile = self._feature_table(features, 1), self._details.profile
        answers = self._suggester.suggest(
            as_list(headlines, "headlines"),
            top,
            lambda edits: self._scorer.grades(edits, features=repeated(own, len(edits))),
            profile.words if profile else {},
            allow_offensive=allow_offensive,
            proposer=str(proposer),
            words=words,
            block=block,
        )
        # Only the user's headlines can be unfamiliar, so they are checked without the new words.
        edited = [parse_edit(x["original"], "-") for a in answers for x in a["suggestions"][:1]]
        self._details.warn_of_unfamiliar([edit._replace(replacement=edit.word) for edit in edited])
        return answers

    def predict(self, frame: "pd.DataFrame", *, interval: bool = False) -> "pd.DataFrame":
        """Grade a DataFrame of single rows or of pairs, and return `id` and `pred` on its index.

        `interval` adds the columns `low` and `high`, an 80% interval for the judges' mean grade.
        A model of whole texts grades a frame of edits by reading each edited headline.
        """
        import pandas as pd

        rows = rows_from_frame(frame, "The frame", False, self._stored.data)
        if len(rows) != len(frame):
            raise HumorJaxError("The frame has blank rows. Drop them first.")
        (columns,) = self.predict_rows([rows], interval)
        return pd.DataFrame({"id": _ids(frame, rows), **columns}, index=frame.index)

    def evaluate(
        self,
        frame: "pd.DataFrame | PathLike | Rows | None" = None,
        *,
        data: "Data | None" = None,
        split: Literal["dev", "test", "train"] = "dev",
        overrides: Mapping[str, Any] | None = None,
    ) -> Metrics:
        """Return the metrics that `humor-jax evaluate --json` prints.

        `frame` is a DataFrame or a file of graded rows. Without it, the model is measured on a
        `split` of `data`, which by default is the data that it was trained on.

        Rows that the model was trained on are left out, and `left_out` counts them.
        `split="train"` keeps them, and adds `training_figure` to the result. `ungraded`,
        `empty_text` and `too_long` count the rows that were left out for those reasons.

        `overrides` describes a file that has other columns than the model's own, as in
        `{"data.columns.grade": "stars"}`. If its grades are on another scale, the result has
        correlations and no RMSE.
        """
        return evaluate(self._stored, self._scorer, frame, data, split, overrides)

    def distill(
        self,
        out: PathLike,
        recipe: "RecipeLike" = "tiny",
        *,
        rows: int | None = None,
        texts: PathLike | None = None,
        data: "Data | None" = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> "Model":
        """Train a small model on this model's grades into the folder `out`, and return it.

        `recipe` is the student, and `overrides` changes its keys. A model of edits teaches `rows`
        invented edits beside the real ones. A model of whole texts teaches up to `rows` unlabelled
        texts from the file `texts`. `data` defaults to the data that this model was trained on.
        Repeating the call resumes an unfinished run.
        """
        from humor_jax.api.distillation import distill

        distill(self._stored.folder, out, recipe, rows, texts, data, overrides)
        return load(out)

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
        """Write a copy of the model that works without its run, into a new or empty folder.

        By default `format` is safetensors, except that an ONNX export stays ONNX. `int8` quantises
        an ONNX export. `headlines` includes the training rows, which `explain` shows. `calibrate`
        fits the intervals again.

        Calibrating, and the check of an ONNX export, use the dev rows of the model's training data.
        Pass `data` to use other rows, or if that data has moved.
        """
        from humor_jax.api.exports import export

        require_path(folder, "folder")
        refuse_forked_child()
        export(self._stored, folder, format, int8, headlines, calibrate, data)

    def push_to_hub(
        self,
        repo_id: str,
        format: Literal["safetensors", "onnx", "stablehlo"] | None = None,
        *,
        private: bool = True,
        **options: Any,
    ) -> str:
        """Export the model to the Hugging Face hub in one commit, and return the commit's address.

        `options` are those of `export`. `private` has an effect only if the repository is new.
        """
        from humor_jax.api.exports import push_to_hub

        refuse_forked_child()
        return push_to_hub(self._stored, repo_id, private, format=format, **options)

    # The next two methods serve the `predict` command, which has already read its rows. They have
    # comments and no docstrings, which keeps them out of the API reference.

    def predict_rows(self, tables: Sequence[Rows], interval: bool) -> list[dict[str, NDArray]]:
        return self._details.predict(tables, interval)

    def readable_rows(self, rows: Rows, skipped: Skipped) -> Rows:
        # Leave out the rows with bad features or too many tokens, and note why in `skipped`.
        rows.features(self._scorer.features, skipped)
        edits = rows.for_model(self._stored.data).edits
        reasons = self._scorer.too_long(edits)
        for place, edit in enumerate(edits):
            if edit in reasons:
                skipped[rows.frame.index[place // rows.subtask]] = reasons[edit]
        return rows.without(skipped)

    @cached_property
    def _suggester(self) -> "Suggester":
        from humor_jax.suggestions.suggester import Suggester  # Scoring alone never imports it.

        return Suggester()

    def _parse(
        self,
        headlines: Texts,
        edits: Texts | None,
        prompts: Texts | None,
        features: FeatureColumns | None,
    ) -> tuple[list[Edit], NDArray | None]:
        """Check the arguments of `score`, and return the edits and their features."""
        if self.whole_texts:
            if edits is not None:
                raise HumorJaxError(
                    "This model grades whole texts, with no edits. Pass the texts as one list, and "
                    "any prompt as prompts=."
                )
            parsed = inputs.parse_texts(headlines, prompts, self._stored.data.prompts)
        elif prompts is not None:
            raise HumorJaxError("This model grades edited headlines, which have no prompt.")
        elif edits is None:
            raise HumorJaxError(
                "This model grades edits of headlines. Give at least one edit after the headline."
            )
        else:
            parsed = inputs.parse_edits(headlines, edits)
        return parsed, self._feature_table(features, len(parsed))

    def _feature_table(self, given: FeatureColumns | None, count: int) -> NDArray | None:
        return inputs.feature_table(given, self._scorer.features, count, self._scorer.noun)


def load(
    model: PathLike,
    *,
    precision: Literal["float32", "bfloat16"] = "float32",
    revision: str | None = None,
    warm: bool = False,
) -> Model:
    """Open a run, an export or an ensemble, from a folder or by its Hugging Face hub id.

    `precision` is that of the encoder's arithmetic. `revision` is a hub branch, tag or commit.
    `warm` reads the weights and compiles the usual shapes now, so that no later call waits for it.
    """
    require_path(model, "model")
    if precision not in ("float32", "bfloat16"):
        raise HumorJaxError(f"precision is {precision!r}, not float32 or bfloat16.")
    if not isinstance(revision, str | None):
        raise HumorJaxError(f"revision must be a branch, a tag or a commit, not {revision!r}.")
    host.prepare()
    return Model(open_stored(model, revision), precision, warm)


def _ids(frame: "pd.DataFrame", rows: Rows) -> Any:
    """The frame's ids in their own type, from a column or the index. Otherwise they count rows."""
    header = rows.headers[rows.key_of(rows.id_column)] if rows.has(rows.id_column) else None
    for place, name in enumerate(frame.columns):
        if str(name).strip() == header:
            return frame.iloc[:, place].array
    for level, name in enumerate(frame.index.names):
        if column_key(name) == column_key(rows.id_column):
            return frame.index.get_level_values(level).array
    return range(1, len(frame) + 1)
