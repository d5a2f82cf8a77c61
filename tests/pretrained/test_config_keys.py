"""Every key of each family's config, changed in turn, against transformers.

What changes its result must be honoured or refused, and what does not must be accepted.
"""

import dataclasses
import json
import shutil
from functools import cache, partial

import jax
import numpy as np
import pytest

from humor_jax import HumorJaxError
from humor_jax.batching.packing import Shape, fill, lay_out
from humor_jax.batching.views import make_views
from humor_jax.config.schema import ViewsConfig
from humor_jax.models import families
from humor_jax.models.families.base import Context
from humor_jax.models.families.family import EncoderModules
from humor_jax.models.families.known import FAMILIES
from humor_jax.models.module_def import ModuleDef
from humor_jax.preprocessing import parse_edit
from humor_jax.pretrained.huggingface import HuggingFaceFolder
from tests.support import GOLDEN

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

# Keys that transformers reads though no config class declares them, and keys that it once read.
UNDECLARED = [
    {"is_causal": True},
    {"is_causal": False},
    {"position_embedding_type": "sans_pos", "pruned_heads": {}, "rope_scaling": None},
    {"chunk_size_feed_forward": 1, "is_encoder_decoder": True, "num_labels": 5},
    {"quantization_config": {"quant_method": "fp8"}},
    {"transformers_weights": "other.safetensors"},
]
ROTARY = [
    {"rope_parameters": None, "rope_theta": 3.0, "global_rope_theta": 3.0, "local_rope_theta": 5.0},
    {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    {"rope_parameters": None, "rope_scaling": {"type": "linear", "factor": 2.0}},
    {"rope_scaling": {"rope_type": "default"}, "partial_rotary_factor": 0.5},
    {"layer_types": None, "global_attn_every_n_layers": 2},
    {"sliding_window": 1},
]


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's idle threads spin, which takes far longer than these tiny models do."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@cache
def declared(family):
    config = transformers.AutoConfig.from_pretrained(GOLDEN / family)
    common = {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    names = [field.name for field in dataclasses.fields(config) if field.name not in common]
    return {name: getattr(config, name) for name in [*names, *config.attribute_map]}


def another(key, value):
    match value:
        case bool():
            return not value
        case int():
            return 0 if key == "pad_token_id" and value else max(value // 2, 1)
        case float():
            return 0.25
        case str():
            return "mean" if "pooling" in key else "relu"
        case list():
            return [value[0]] * len(value)
    return None if value else 2


def variations(family):
    own = declared(family)
    foreign = {k: v for name in FAMILIES for k, v in declared(name).items() if k not in own}
    foreign = {k: another(k, v) for k, v in foreign.items() if k not in ("layer_types", "head_dim")}
    rotary = ROTARY if "rope_parameters" in own else []
    return [
        *({key: another(key, value)} for key, value in own.items()),
        foreign,
        *UNDECLARED,
        *rotary,
    ]


def batch_of(pretrained):
    edits = [parse_edit("Senate passes <budget/> bill", "nap")]
    views = make_views(edits, ViewsConfig(feature="edit"), pretrained.tokenizer)
    batch = fill(views, lay_out(views, np.arange(1), None), Shape(1, 32, 1, 8))
    return batch, batch.segments[0] == 0


def top_layer(architecture, params, batch, seeds=None):
    modules = ModuleDef(partial(EncoderModules, architecture), "encoder.").bind(params)
    x = modules.embeddings(batch, None if seeds is None else seeds[0])
    for block in modules.layers:
        x = block(x, Context.of(batch, architecture.causal), seeds, None)
    return x if modules.norm is None else modules.norm(x)


def ours(folder, known):
    """Compute our top layer eagerly, once for each architecture, batch and set of weights."""
    pretrained = HuggingFaceFolder(folder)
    batch, real = batch_of(pretrained)
    architecture = dataclasses.replace(pretrained.architecture.with_dropout(0), tied=True)
    if (key := (architecture, batch.tokens.tobytes(), pretrained.fingerprint)) not in known:
        known[key] = np.asarray(top_layer(architecture, pretrained.weights(), batch))[real]
    return known[key]


@torch.no_grad()
def theirs(folder, tokens):
    """Return None if transformers cannot run the model, or would fill in weights at random."""
    try:
        model, report = transformers.AutoModel.from_pretrained(folder, output_loading_info=True)
        state = model(tokens).last_hidden_state[0].numpy()
    except Exception:
        return None
    return None if any("pooler" not in key for key in report["missing_keys"]) else state


def changed(family, folder, change):
    shutil.copytree(GOLDEN / family, folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_each_key_is_honoured_or_refused_and_never_refused_for_nothing(family, tmp_path):
    batch, real = batch_of(HuggingFaceFolder(GOLDEN / family))
    tokens = torch.tensor(batch.tokens[:, real]).long()
    unchanged, known, faults, honoured = theirs(GOLDEN / family, tokens), {}, [], 0
    for change in variations(family):
        expected = theirs(changed(family, tmp_path, change), tokens)
        ignored = expected is not None and np.allclose(expected, unchanged, 0, 1e-6)
        try:
            found = ours(tmp_path, known)
        except HumorJaxError as error:
            faults += [f"{change} is refused: {error}"] if ignored else []
            continue
        if expected is not None:
            honoured += not ignored
            faults += [] if np.allclose(found, expected, 0, 1e-4) else [f"{change} is misread"]
    assert not faults, "\n".join(faults)
    assert honoured


@pytest.mark.parametrize("family", FAMILIES)
def test_dropouts_are_transformers_in_place_and_rate(family, tmp_path, monkeypatch):
    keys = [key for key in declared(family) if "drop" in key]
    folder = changed(family, tmp_path, {key: (i + 1) / 16 for i, key in enumerate(keys)})
    pretrained, found, expected = HuggingFaceFolder(folder), [], []
    batch, _ = batch_of(pretrained)

    def our_dropout(x, rate, seed):
        found.extend([(x.size, rate)] if rate and seed is not None else [])
        return x

    def their_dropout(x, p, *_, **__):
        expected.extend([(x.numel(), p)] if p else [])
        return x

    for module in "base", "bert", "gpt2", "llama", "modernbert":
        monkeypatch.setattr(getattr(families, module), "seeded_dropout", our_dropout)
    monkeypatch.setattr(torch.nn.functional, "dropout", their_dropout)
    seeds = np.zeros((3, 2), np.uint32)
    jax.eval_shape(partial(top_layer, pretrained.architecture), pretrained.weights(), batch, seeds)
    model = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager")
    model.train()(torch.tensor(batch.tokens).long())
    assert found == expected != []


def test_a_key_that_a_later_transformers_adds_is_refused_once_it_is_set(tmp_path, monkeypatch):
    class Later(transformers.BertConfig):
        softcap: float = 0.0

    def for_model(model_type, **saved):
        return Later(**saved)

    monkeypatch.setattr(transformers.AutoConfig, "for_model", for_model)
    HuggingFaceFolder(changed("bert", tmp_path, {"softcap": 0.0})).prepare()
    with pytest.raises(HumorJaxError, match="sets softcap"):
        HuggingFaceFolder(changed("bert", tmp_path, {"softcap": 5.0})).prepare()


@pytest.mark.parametrize("change", FAMILIES["modernbert"].masked_lm_keys.items(), ids=str)
def test_another_masked_word_head_is_refused_only_when_it_is_needed(change, tmp_path):
    pretrained = HuggingFaceFolder(changed("modernbert", tmp_path, {change[0]: another(*change)}))
    pretrained.prepare()
    with pytest.raises(HumorJaxError, match=change[0]):
        pretrained.masked_lm_weights()
