"""The losses that `train.loss` can name, and the base class for a user's own."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from numpy.typing import NDArray

from humor_jax.batching.batch import Labels, Tensor
from humor_jax.config import schema
from humor_jax.config.part import Part
from humor_jax.config.registry import LOSSES
from humor_jax.config.schema import HEADLINE_SCALE, LossConfig, NonNegative, Positive
from humor_jax.errors import HumorJaxError

T = TypeVar("T", bound=Callable[..., Any])
RowOutputs = Float[Array, "rows edits outputs"]


class Loss(Part):
    """A loss defines what training minimises, and how a head's outputs become a grade.

    Subclass it when a function of the predicted and the gold grades is not enough. A subclass gets
    the gold grades on the data's own scale, and `loss.centre` and `loss.spread` do not apply to it.
    """

    Config: ClassVar[Any] = LossConfig
    outputs: ClassVar[int] = 1
    """How many numbers the head must output for each edit."""
    per_edit: ClassVar[bool] = False
    """Whether an edit's loss depends on that edit alone, so that pairs may be split up."""
    needs_pairs: ClassVar[bool] = False
    """Whether each row of a batch must hold two edits of one headline, even in subtask 1."""
    needs_judges: ClassVar[bool] = False
    """Whether the loss reads `labels.judges`, the share of judges who gave each grade of 0 to 3."""

    def __init__(self, config: Any) -> None:
        self.config = config

    def __call__(self, outputs: RowOutputs, labels: Labels) -> Float[Array, "rows *edits"]:
        """Return the loss of each row, or of each edit in each row.

        `outputs` is [rows, edits, outputs] and `labels.grades` is [rows, edits]. A row holds one
        edit, or the two edits of a pair.
        """
        raise NotImplementedError

    def grades(self, outputs: Float[Array, "... outputs"]) -> Float[Array, "..."]:
        """Turn the head's outputs for each edit into its grade. The default is the first output."""
        return outputs[..., 0]

    def constant(self, labels: Labels) -> Float[NDArray, "outputs"]:
        """Return the constant outputs that best fit all of `labels`.

        `train.source_offset` starts at the difference between those of FunLines and of the other
        rows.
        """
        return np.full(self.outputs, labels.grades.mean())

    @classmethod
    def conflicts(cls, config: schema.Config) -> Iterable[str]:
        name, data = f"train.loss={config.train.loss}", config.data
        if data.target == "preference":
            if not (cls.needs_pairs or cls is SquaredError):
                yield f"{name} needs grades, but the rows are preferences. Set train.loss=pairwise"
        elif cls.needs_pairs and data.whole_texts:
            yield f"{name} needs edits of one headline, or pairs of a chosen and a rejected text"
        elif cls.needs_judges and data.bounds != HEADLINE_SCALE:
            yield f"{name} needs ratings with data.scale=[0,3]"
        elif cls is Logistic and data.target == "rating" and data.bounds != (0, 1):
            yield f"{name} needs 0/1 labels, or ratings with data.scale=[0,1]"


class RatingLoss(Loss):
    """A loss whose one output is the standardised grade, `(grade - centre) / spread`.

    An untrained head's output is near 0, and fine-tuning's learning rate is too small to move it
    to a grade such as 60. Standardised grades are near 0 on every rating scale.
    """

    class Config(LossConfig):
        centre: float = 0.0
        spread: Positive = 1.0

    def standardised(self, grades: Tensor) -> Tensor:
        return (grades - self.config.centre) / self.config.spread

    def grades(self, outputs: Array) -> Array:
        return outputs[..., 0] * self.config.spread + self.config.centre

    def constant(self, labels: Labels) -> NDArray:
        return self.standardised(super().constant(labels))


def register_loss(name: str) -> Callable[[T], T]:
    """Register a subclass of `Loss`, or a function, under a name that `train.loss` can give.

    A function is called as `loss(predicted, gold)` with two vectors of grades on the data's own
    scale, and returns a vector with the loss of each edit.
    """

    def register(loss: Any) -> Any:
        is_function = callable(loss) and not isinstance(loss, type)
        LOSSES.of_class(name, Loss)(_from_function(loss) if is_function else loss)
        return loss

    return LOSSES.named(name, register)


def _from_function(function: Callable[[Array, Array], Array]) -> type[Loss]:
    class FromFunction(RatingLoss):
        __module__ = getattr(function, "__module__", "")
        per_edit = True

        def __call__(self, outputs: RowOutputs, labels: Labels) -> Array:
            predicted = self.grades(outputs).ravel()
            values = function(predicted, labels.grades.ravel())
            if jnp.shape(values) != predicted.shape:
                raise HumorJaxError(
                    f"A loss must give a value for each edit, of shape {predicted.shape}, "
                    f"and {function!r} gave {jnp.shape(values)}."
                )
            return values.reshape(labels.grades.shape)

    return FromFunction


@register_loss("mse")
class SquaredError(RatingLoss):
    per_edit = True

    def __call__(self, outputs: RowOutputs, labels: Labels) -> Array:
        return jnp.square(outputs[..., 0] - self.standardised(labels.grades))


@register_loss("huber")
class Huber(RatingLoss):
    """Quadratic in errors up to `delta`, and linear beyond. `delta` is in standardised units."""

    class Config(RatingLoss.Config):
        delta: Positive = 0.5

    per_edit = True

    def __call__(self, outputs: RowOutputs, labels: Labels) -> Array:
        gold = self.standardised(labels.grades)
        return optax.huber_loss(outputs[..., 0], gold, delta=self.config.delta)


@register_loss("logistic")
class Logistic(Loss):
    """Cross-entropy against 0/1 labels. The output is a logit, and the grade is its probability."""

    per_edit = True

    def __call__(self, outputs: RowOutputs, labels: Labels) -> Array:
        return optax.sigmoid_binary_cross_entropy(outputs[..., 0], labels.grades)

    def grades(self, outputs: Array) -> Array:
        return jax.nn.sigmoid(outputs[..., 0])

    def constant(self, labels: Labels) -> NDArray:
        # Half a row is added to each label, so that the logit is finite when all labels agree.
        share = (labels.grades.sum() + 0.5) / (labels.grades.size + 1)
        return np.log([share / (1 - share)])


@register_loss("pairwise")
class Pairwise(RatingLoss):
    """RankNet's logistic loss on which edit of a pair is funnier, plus the squared error.

    The ranking term sees only differences, so the squared error is what keeps the predictions on
    the judges' scale. Both terms, and so `temperature`, are in standardised units.
    """

    class Config(RatingLoss.Config):
        temperature: Positive = 0.5
        mse_weight: NonNegative = 1.0

    needs_pairs = True

    def __call__(self, outputs: RowOutputs, labels: Labels) -> Array:
        grades, gold = outputs[..., 0], self.standardised(labels.grades)
        sign = jnp.sign(gold[:, 0] - gold[:, 1])
        margin = sign * (grades[:, 0] - grades[:, 1]) / self.config.temperature
        ranking = jnp.abs(sign) * jax.nn.softplus(-margin)
        return ranking + self.config.mse_weight * jnp.square(grades - gold).mean(axis=1)


@register_loss("judges")
class Judges(Loss):
    """Cross-entropy against the share of judges who gave each grade. It predicts their mean."""

    outputs, needs_judges, per_edit = 4, True, True

    def __call__(self, outputs: RowOutputs, labels: Labels) -> Array:
        return optax.softmax_cross_entropy(outputs, labels.judges)

    def grades(self, outputs: Array) -> Array:
        return (jax.nn.softmax(outputs) * jnp.arange(self.outputs)).sum(axis=-1)

    def constant(self, labels: Labels) -> NDArray:
        assert labels.judges is not None
        return np.log(labels.judges.reshape(-1, self.outputs).mean(axis=0) + 1e-3)
