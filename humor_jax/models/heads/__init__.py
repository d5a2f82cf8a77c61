"""The heads, by `head.kind`."""

from humor_jax.models.heads.average import Average
from humor_jax.models.heads.base import Head
from humor_jax.models.heads.contrast import Contrast
from humor_jax.models.heads.focus import Focus
from humor_jax.models.heads.kernel import Kernel
from humor_jax.models.heads.mean import Mean

HEADS: dict[str, type[Head]] = {
    "contrast": Contrast,
    "focus": Focus,
    "average": Average,
    "kernel": Kernel,
    "mean": Mean,
}
