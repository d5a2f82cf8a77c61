import jax
import numpy as np
import pytest

from tests.support import NO_DROPOUT, loss_and_gradients, small

FINETUNE = "duluth-roberta-finetune"
DEVICES = min(4, jax.device_count())


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [{"train__scan_layers": True}, {"train__devices": DEVICES, "train__accumulation": 2}],
    ids=["scanned", "split"],
)
def test_bfloat16_stays_close_to_float32(encoders, changes):
    exact, rounded = (
        loss_and_gradients(FINETUNE, small(FINETUNE, encoders, **own) | NO_DROPOUT)
        for own in ({"train__precision": "float32"}, {"train__precision": "bfloat16", **changes})
    )
    a, b = (np.concatenate([g[name].ravel() for name in exact[1]]) for _, g in (exact, rounded))
    assert rounded[0] == pytest.approx(exact[0], rel=0.02)
    assert 0 < np.linalg.norm(a - b) < 0.03 * np.linalg.norm(a)
