"""Register a head and a loss, and train with them on the packaged sample.

python examples/own_head.py
"""

import jax
from flax import nnx

import humor_jax


@humor_jax.register_head("gated")
class Gated(humor_jax.Head):
    """A gated linear unit over the top layer's span vectors."""

    class Config(humor_jax.Head.Config):
        units: int = 32  # A recipe sets this as `head.units`.

    # With this, a frozen encoder runs only once, and training reads its cached vectors.
    reads_pooled = True

    def __init__(self, config, inputs, rngs):
        self.hidden = nnx.Linear(inputs.width, 2 * config.units, rngs=rngs)
        self.output = nnx.Linear(config.units, inputs.outputs, rngs=rngs)

    def __call__(self, x, key=None):
        return self.output(jax.nn.glu(self.hidden(x)))


@humor_jax.register_loss("l1")
def l1(predicted, gold):
    return abs(predicted - gold)


if __name__ == "__main__":
    recipe = {
        "data": {"sample": True},
        "encoder": {"name": "sentence-transformers/all-MiniLM-L6-v2", "frozen": True},
        "head": {"kind": "gated", "units": 16},
        "train": {"loss": "l1", "learning_rate": 3e-3},
    }
    model = humor_jax.train(recipe, out="runs/own-head")
    print(model.rank("Senate passes <budget/> bill", ["nap", "tax"]))
