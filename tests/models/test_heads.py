"""Each head against its formula in NumPy, one headline at a time."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

from humor_jax.batching.packing import Shape, fill, lay_out
from humor_jax.batching.views import make_views
from humor_jax.config.recipes import load_recipe
from humor_jax.models.layers import dropout
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.opening import open_pretrained
from tests.support import TRAIN, assert_close, small


def linear(p, name, x):
    return x @ p[f"head.{name}.kernel"] + p[f"head.{name}.bias"]


def contrast(x, y):
    return np.concatenate([x, y, np.abs(x - y), x * y])


def mlp(p, x):
    h = np.tanh(linear(p, "hidden", x))
    h = (h - h.mean()) / np.sqrt(h.var() + 1e-5) * p["head.norm.scale"] + p["head.norm.bias"]
    return linear(p, "output", h)


# A view is its sequence's hidden states [layers, tokens, size], its own tokens and its span.
def duluth_frozen(p, views):
    weights = p["head.scale"] * softmax(p["head.mix"])
    return mlp(p, contrast(*(weights @ h[:, span].mean(1) for h, _, span in views)))


def duluth_finetune(p, views):
    return linear(p, "output", contrast(*(h[-1, span].mean(0) for h, _, span in views)))


def duluth_edit(p, views):
    ((h, _, span),) = views
    return linear(p, "output", h[-1, span].mean(0))


def duluth_cbow(p, views):
    h, own, span = views[0]
    return mlp(p, contrast(h[0, span].mean(0), h[0, np.setdiff1d(own, span)].max(0)))


def lmml(p, views, chosen=("C_edit", "C_org", "S_edit", "E_edit")):
    vectors = {}
    for name, (h, own, span) in zip(("edit", "org"), views, strict=True):
        tokens = np.concatenate([h[-1], h[-2]], axis=1) if len(h) > 1 else h[0]
        focus, others = tokens[span].mean(0), tokens[np.setdiff1d(own, span)]
        context = softmax(others @ (p["head.attention"] @ focus)) @ others
        vectors |= {f"S_{name}": tokens[0], f"E_{name}": focus, f"C_{name}": context}
    h = linear(p, "hidden", np.concatenate([vectors[name] for name in chosen]))
    return linear(p, "output", np.maximum(h, 0) + p["head.slope"] * np.minimum(h, 0))


def lmml_subset(p, views):
    return lmml(p, views, ("S_org", "E_org"))


def lmml_bilstm(p, views):
    return linear(p, "output", np.tanh(linear(p, "hidden", views[0][0][0].mean(0))))


def kernel(p, views):
    ((h, _, span),) = views
    x = np.concatenate([h[:2, span].mean((0, 1)), h[2].mean(0)])
    distances = (((x - p["head.centre"]) * p["head.scale"] - p["head.support"]) ** 2).sum(1)
    return np.exp(-distances / (2 * p["head.width"])) @ p["head.coefficients"] + p["head.bias"]


BANDS = [{"pool": "span", "depth": [0, 0.5]}, {"pool": "headline", "depth": [1, 1]}]


@pytest.mark.parametrize(
    ("recipe", "changes", "formula"),
    [
        ("duluth-roberta-frozen", {}, duluth_frozen),
        ("duluth-bert-finetune", {}, duluth_finetune),
        ("duluth-roberta-edit", {}, duluth_edit),
        ("duluth-cbow", {}, duluth_cbow),
        ("lmml-roberta", {}, lmml),
        ("lmml-joint", {}, lmml),
        ("lmml-siamese-bilstm", {}, lmml),
        ("lmml-distilbert", {"head__vectors": ["S_org", "E_org"]}, lmml_subset),
        ("lmml-bilstm", {}, lmml_bilstm),
        ("fast", {"head__bands": BANDS}, kernel),
    ],
)
def test_a_head_follows_its_formula(encoders, recipe, changes, formula):
    config = load_recipe(recipe, small(recipe, encoders, **changes))
    pretrained, random = open_pretrained(config.encoder), np.random.default_rng(0)
    model = Siamese.of(config, pretrained.architecture)
    params = {
        name: random.normal(0, 0.4, [n or 5 for n in shape]).astype(np.float32)
        for name, shape in model.shapes.items()
    }
    params |= pretrained.weights() | {"head.width": np.full(1, 7, np.float32)}
    views = make_views(TRAIN.edits[:20:4], config.views, pretrained.tokenizer)

    def batch(spans, shape):
        return fill(views, lay_out(views, spans, 128), shape, pretrained.vectors)

    encode = jax.jit(lambda batch: model.encoder.bind(jax.device_put(params))(batch))

    def alone(index):
        sequence, begin, end, start, stop = views.spans[index]
        hidden = np.array(encode(batch(np.array([index]), Shape(1, 128, 1, 16))))
        return (
            hidden[:, 0, : views.lengths[sequence]],
            np.arange(begin, end),
            np.arange(start, stop),
        )

    expected = [formula(params, list(map(alone, spans)))[0] for spans in views.examples]
    together = batch(views.examples.ravel(), Shape(6, 128, views.examples.size, 64))
    assert_close(jax.jit(model)(params, together)[:, 0], np.array(expected), 1e-4)


def test_dropout_drops_at_its_rate_and_keeps_the_mean():
    dropped = np.asarray(dropout(np.ones((400, 501), np.float32), 0.1, jax.random.key(0)))
    assert (dropped == 0).mean() == pytest.approx(0.1, abs=0.003)
    assert dropped.max() == pytest.approx(1 / 0.9)


def test_dropout_masks_are_independent_across_places_and_keys():
    ones = np.ones((512, 512), np.float32)
    a, b = (np.asarray(dropout(ones, 0.5, jax.random.key(seed))) - 1 for seed in (0, 1))
    others = [b, *(np.roll(a, shift) for shift in (1, 2, 64, 512, 768, 65536))]
    assert max(abs((a * other).mean()) for other in others) < 4 / 512
    assert a.mean(axis=0).std() == pytest.approx(512**-0.5, rel=0.15)
