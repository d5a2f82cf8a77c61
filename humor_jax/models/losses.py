"""The losses, which `train.loss` names."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from numpy.typing import NDArray

from humor_jax.batching.batch import Labels
from humor_jax.config import schema
from humor_jax.config.part import Part
from humor_jax.config.registry import LOSSES
from humor_jax.config.schema import HEADLINE_SCALE, LossConfig, NonNegative, Positive
from humor_jax.errors import HumorJaxError

T = TypeVar("T", bound=Callable[..., Any])
Outputs = Float[Array, "rows edits outputs"]


class Loss(Part):
    """What training minimises, and how a head's outputs become a grade.

    Subclass it where a function of the predicted and the gold grades is not enough.
    """

    Config: ClassVar[Any] = LossConfig
    outputs: ClassVar[int] = 1
    """How many numbers the head gives for an edit."""
    needs_pairs: ClassVar[bool] = False
    """Whether each row must hold two edits of one headline, even in subtask 1."""
    needs_judges: ClassVar[bool] = False
    """Whether `labels.judges` is wanted: the share of judges who gave each of 0 to 3."""

    def __init__(self, config: Any) -> None:
        self.config = config

    def __call__(self, outputs: Outputs, labels: Labels) -> Float[Array, "rows *edits"]:
        """A value for each row, or for each of its edits. `labels.grades` is [rows, edits]."""
        raise NotImplementedError

    def grades(self, outputs: Float[Array, "... outputs"]) -> Float[Array, "..."]:
        """The grade that an edit's outputs stand for."""
        return outputs[..., 0]

    def constant(self, labels: Labels) -> Float[NDArray, "outputs"]:
        """The outputs that suit all of `labels` at once, where `train.source_offset` starts."""
        return np.full(self.outputs, labels.grades.mean())

    @classmethod
    def conflicts(cls, config: schema.Config) -> Iterable[str]:
        name, data = f"train.loss={config.train.loss}", config.data
        if data.target == "preference":
            if not (cls.needs_pairs or cls is SquaredError):
                yield f"{name} needs grades, and the rows are preferences. Use pairwise"
        elif cls.needs_pairs and data.whole_texts:
            yield f"{name} needs edits of one headline, or texts that are chosen and rejected"
        elif cls.needs_judges and data.bounds != HEADLINE_SCALE:
            yield f"{name} needs ratings with data.scale=[0,3]"
        elif cls is Logistic and data.target == "rating" and data.bounds != (0, 1):
            yield f"{name} needs 0/1 labels, or ratings with data.scale=[0,1]"


def register_loss(name: str) -> Callable[[T], T]:
    """Register a `Loss`, or a function `loss(predicted, gold)` that gives a value for each edit."""

    def register(loss: Any) -> Any:
        is_function = callable(loss) and not isinstance(loss, type)
        LOSSES.of_class(name, Loss)(_from_function(loss) if is_function else loss)
        return loss

    return LOSSES.named(name, register)


def _from_function(function: Callable[[Array, Array], Array]) -> type[Loss]:
    class FromFunction(Loss):
        __module__ = getattr(function, "__module__", "")

        def __call__(self, outputs: Outputs, labels: Labels) -> Array:
            predicted = outputs.ravel()
            values = function(predicted, labels.grades.ravel())
            if jnp.shape(values) != predicted.shape:
                raise HumorJaxError(
                    f"A loss must give a value for each edit, of shape {predicted.shape}, "
                    f"and {function!r} gave {jnp.shape(values)}."
                )
            return values.reshape(labels.grades.shape)

    return FromFunction


@register_loss("mse")
class SquaredError(Loss):
    def __call__(self, outputs: Outputs, labels: Labels) -> Array:
        return jnp.square(outputs[..., 0] - labels.grades)


@register_loss("huber")
class Huber(Loss):
    class Config(LossConfig):
        delta: Positive = 0.5

    def __call__(self, outputs: Outputs, labels: Labels) -> Array:
        return optax.huber_loss(outputs[..., 0], labels.grades, delta=self.config.delta)


@register_loss("logistic")
class Logistic(Loss):
    """For 0/1 labels. The grade is the probability of a 1."""

    def __call__(self, outputs: Outputs, labels: Labels) -> Array:
        return optax.sigmoid_binary_cross_entropy(outputs[..., 0], labels.grades)

    def grades(self, outputs: Array) -> Array:
        return jax.nn.sigmoid(outputs[..., 0])

    def constant(self, labels: Labels) -> NDArray:
        share = (labels.grades.sum() + 0.5) / (labels.grades.size + 1)  # Never quite 0 or 1.
        return np.log([share / (1 - share)])


@register_loss("pairwise")
class Pairwise(Loss):
    """RankNet's logistic loss. It fixes no scale, so the squared error keeps grades grades."""

    class Config(LossConfig):
        temperature: Positive = 0.5
        mse_weight: NonNegative = 1.0

    needs_pairs = True

    def __call__(self, outputs: Outputs, labels: Labels) -> Array:
        grades, gold = outputs[..., 0], labels.grades
        sign = jnp.sign(gold[:, 0] - gold[:, 1])
        margin = sign * (grades[:, 0] - grades[:, 1]) / self.config.temperature
        ranking = jnp.abs(sign) * jax.nn.softplus(-margin)
        return ranking + self.config.mse_weight * jnp.square(grades - gold).mean(axis=1)


@register_loss("judges")
class Judges(Loss):
    """Cross-entropy against the spread of the judges' grades. The grade is the mean."""

    outputs, needs_judges = 4, True

    def __call__(self, outputs: Outputs, labels: Labels) -> Array:
        return optax.softmax_cross_entropy(outputs, labels.judges)

    def grades(self, outputs: Array) -> Array:
        return (jax.nn.softmax(outputs) * jnp.arange(self.outputs)).sum(axis=-1)

    def constant(self, labels: Labels) -> NDArray:
        assert labels.judges is not None
        return np.log(labels.judges.reshape(-1, self.outputs).mean(axis=0) + 1e-3)
