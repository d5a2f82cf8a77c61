import jax
import numpy as np
import pytest

from humor_jax.batching.packing import Shape, fill, lay_out
from humor_jax.batching.views import make_views
from humor_jax.config.recipes import load_recipe
from humor_jax.config.schema import Config, ViewsConfig
from humor_jax.models.encoders.base import Execution
from humor_jax.models.encoders.bilstm import BiLSTM
from humor_jax.models.siamese import Siamese
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from humor_jax.pretrained.opening import open_pretrained
from tests.support import NO_DROPOUT, TRAIN, assert_close, by_name, make_task, small, take

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def packed(pretrained, **config):
    views = make_views(TRAIN.edits[:12:4], ViewsConfig(**config), pretrained.tokenizer)
    layout = lay_out(views, views.examples.ravel(), 64)
    return fill(views, layout, Shape(layout.rows + 1, 64, 6, 32), pretrained.vectors)


def sequences(batch):
    for segment in np.unique(batch.segments[batch.segments < len(batch.spans)]):
        yield batch.segments == segment


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "views"),
    [
        ("roberta-base", {}),
        ("bert-base-uncased", {"feature": "original", "joint": True}),
        ("distilbert-base-uncased", {}),
    ],
)
def test_every_layer_and_the_logits_match_with_real_weights(name, views):
    pretrained = HuggingFaceFolder.find(name)
    model, batch = Siamese.of(Config(), pretrained.architecture), packed(pretrained, **views)
    params = pretrained.weights() | pretrained.masked_lm_weights()
    layers, logits = jax.device_get(
        jax.jit(lambda p, b: (model.encoder.bind(p)(b), model.logits(p, b)))(params, batch)
    )
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(pretrained.folder).eval()
    their_logits = np.zeros((*batch.tokens.shape, logits.shape[1]), np.float32)
    for where in sequences(batch):
        inputs = {"input_ids": torch.tensor(batch.tokens[where])[None].long()}
        if pretrained.tokenizer.has_types:
            inputs["token_type_ids"] = torch.tensor(batch.types[where])[None].long()
        with torch.no_grad():
            output = theirs(**inputs, output_hidden_states=True)
        their_logits[where] = output.logits[0]
        for ours, expected in zip(layers, output.hidden_states, strict=True):
            np.testing.assert_allclose(ours[where], expected[0], rtol=0, atol=1e-4)
    real = batch.span_ids < len(batch.spans)
    expected = their_logits.reshape(-1, logits.shape[1])[batch.span_tokens[real]]
    np.testing.assert_allclose(logits[real], expected, rtol=0, atol=5e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"train__l2": 0.01, "train__warmup": 0.25, "train__clip_norm": 0.5},
        {"train__weight_decay": 2.0, "train__clip_norm": 0.5, "train__devices": 3},
    ],
    ids=["plain Adam, on the used embeddings", "LMML's optimiser", "AdamW, sharded"],
)
def test_optimiser_steps_match(encoders, settings):
    from experiments.speed.pytorch_model import Duluth
    from experiments.speed.pytorch_step import padded

    recipe = "duluth-roberta-finetune"
    task = make_task(recipe, small(recipe, encoders, train__max_steps=8, **settings) | NO_DROPOUT)
    config, (state, constants) = task.config, task.load()
    first = by_name(task, state.master)
    theirs = Duluth(encoders["roberta"]).eval()
    theirs.output.weight.data = torch.tensor(first["head.output.kernel"].T)
    theirs.output.bias.data = torch.tensor(first["head.output.bias"])
    if config.weight_decay:
        matrices, vectors = ([p for p in theirs.parameters() if p.ndim == n] for n in (2, 1))
        groups = [{"params": matrices}, {"params": vectors, "weight_decay": 0}]
        adam = torch.optim.AdamW(groups, config.learning_rate, weight_decay=config.weight_decay)
    else:
        adam = torch.optim.Adam(theirs.parameters(), config.learning_rate, weight_decay=config.l2)
    schedule = transformers.get_linear_schedule_with_warmup(adam, int(config.warmup * 8), 8)
    tokenizer = HuggingFaceFolder(encoders["roberta"]).tokenizer
    views = make_views(TRAIN.edits, ViewsConfig(feature="original"), tokenizer)
    for step in range(5):
        state, report = take(task, state, constants, range(step, step + 1))
        edits = task.feed.order.batch(step).ravel()
        grades = theirs.grade(*(theirs.spans(*padded(views, v)) for v in views.examples[edits].T))
        loss = (grades - torch.tensor(TRAIN.grades[edits, 0])).square().mean()
        adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), config.clip_norm)
        adam.step()
        schedule.step()
        assert report.losses[0] == pytest.approx(loss.item(), rel=1e-4)
    ours, encoder = jax.device_get(task.weights.snapshot(state, constants)), theirs.encoder
    for name, expected in {
        "encoder.embeddings.words": encoder.embeddings.word_embeddings.weight,
        "encoder.layers.0.expand.kernel": encoder.encoder.layer[0].intermediate.dense.weight.T,
        "encoder.layers.1.final_norm.scale": encoder.encoder.layer[1].output.LayerNorm.weight,
        "head.output.kernel": theirs.output.weight.T,
    }.items():
        assert_close(ours[name], expected.detach().numpy(), 1e-4)


def test_the_bilstm_matches_on_packed_rows(encoders):
    from flax import nnx

    config = load_recipe("lmml-siamese-bilstm", small("lmml-siamese-bilstm", encoders)).encoder
    pretrained = open_pretrained(config)
    batch = packed(pretrained, feature="original")
    ours = BiLSTM(config, pretrained.architecture, Execution(), nnx.Rngs(0))
    lstm = torch.nn.LSTM(6, 4, num_layers=2, bidirectional=True).requires_grad_(False)

    def tensor(param):
        return torch.tensor(np.array(param[...]))

    for suffix, directions in ("", ours.forwards), ("_reverse", ours.backwards):
        for layer, direction in enumerate(directions):
            getattr(lstm, f"weight_ih_l{layer}{suffix}").copy_(tensor(direction.gates.kernel).T)
            getattr(lstm, f"weight_hh_l{layer}{suffix}").copy_(tensor(direction.recurrent).T)
            getattr(lstm, f"bias_ih_l{layer}{suffix}").copy_(tensor(direction.gates.bias))
            getattr(lstm, f"bias_hh_l{layer}{suffix}").zero_()
    (hidden,) = ours(jax.device_put(batch))
    for where in sequences(batch):
        states = lstm(torch.tensor(batch.vectors[where]))[0]
        q, k, v = (states @ tensor(ours.qkv.kernel) + tensor(ours.qkv.bias))[None].chunk(3, -1)
        expected = torch.nn.functional.scaled_dot_product_attention(q, k, v)[0]
        assert_close(np.asarray(hidden)[where], expected.numpy(), 1e-6)
