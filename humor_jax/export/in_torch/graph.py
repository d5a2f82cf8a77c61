"""Converting a model to ONNX: transformers' encoder with our head on top, traced by PyTorch."""

import math
import shutil
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from torch import Tensor, nn

from humor_jax.data.rows import read_rows
from humor_jax.data.sources import SAMPLE
from humor_jax.errors import HumorJaxError
from humor_jax.export.in_torch.heads import HEADS, Spans
from humor_jax.export.in_torch.int8 import quantise_encoder
from humor_jax.models.encoders.transformer import Transformer
from humor_jax.models.losses import Judges, Logistic, Loss, RatingLoss
from humor_jax.preprocessing import Tokenizer
from humor_jax.runs.stored import StoredModel

OPSET = 17
# A tensor with at least this many numbers goes in the weights file. Smaller ones stay in the graph,
# because some of them are shapes that ONNX Runtime needs while it loads the graph.
_LARGE = 64
_ROWS, _EDITS = {0: "sequences", 1: "length"}, {0: "edits"}
_INPUTS = {"tokens": _ROWS, "types": _ROWS, "mask": _ROWS, "spans": _EDITS, "features": _EDITS}
_OUTPUTS = {"grades": _EDITS, "embeddings": _EDITS}
# The PyTorch version of each loss's `grades` method, given the loss's config and a head's outputs.
_GRADES: dict[Any, Callable[[Any, Tensor], Tensor]] = {
    Loss.grades: lambda _, outputs: outputs[:, 0],
    RatingLoss.grades: lambda config, outputs: outputs[:, 0] * config.spread + config.centre,
    Logistic.grades: lambda _, outputs: outputs[:, 0].sigmoid(),
    Judges.grades: lambda _, outputs: outputs.softmax(1) @ torch.arange(float(Judges.outputs)),
}


def require_convertible(stored: StoredModel) -> None:
    config = stored.config
    if config.encoder_type is not Transformer:
        part = f"encoder.kind={config.encoder.kind}"
    elif config.head_type not in HEADS:
        part = f"head.kind={config.head.kind}"
    elif type(stored.model.loss).grades not in _GRADES:
        part = f"train.loss={config.train.loss}"
    else:
        return
    raise HumorJaxError(
        f"A model with {part} cannot be exported as ONNX. Use --format safetensors or stablehlo."
    )


class Grader(nn.Module):
    """A stored model in PyTorch. docs/export.md describes its inputs."""

    def __init__(self, stored: StoredModel, checkpoint: Path, attention: str = "eager") -> None:
        """`checkpoint` is an empty folder. The encoder is saved there for transformers to load."""
        super().__init__()
        model, pretrained = stored.model, stored.pretrained
        pretrained.save_inputs(checkpoint)
        params = pretrained.save_weights(checkpoint, stored.params)
        self.encoder = _load_quietly(checkpoint, attention)
        self.head = HEADS[stored.config.head_type](model.head.abstract, params)
        self.views, self.architecture = model.views, pretrained.architecture
        self.rescales = model.encoder.abstract.rescales  # type: ignore[attr-defined]
        self.to_grades = partial(_GRADES[type(model.loss).grades], model.loss.config)
        for name in "mean", "deviation":
            self.register_buffer(name, torch.tensor(params.get(f"features.{name}", [])))
        self.requires_grad_(False).eval()

    def forward(
        self, tokens: Tensor, types: Tensor, mask: Tensor, spans: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor]:
        vectors = self.read(tokens, types, mask, spans.flatten(0, 1))
        return self.grade([vectors[view :: self.views] for view in range(self.views)], features)

    def read(self, tokens: Tensor, types: Tensor, mask: Tensor, spans: Tensor) -> Tensor:
        """Run the encoder, and return the vectors that the head reads for each span."""
        positions = torch.arange(tokens.shape[1])[None] + self.architecture.first_position
        layers = self.encoder(
            tokens,
            attention_mask=mask,
            position_ids=positions,
            output_hidden_states=True,
            **({"token_type_ids": types} if self.architecture.types else {}),
            **({"use_cache": False} if self.architecture.causal else {}),
        ).hidden_states
        if self.rescales:
            layers = [x * (x.square().mean(2, keepdim=True) + 1e-12).rsqrt() for x in layers]
        return self.head.read(list(layers), Spans(spans, mask))

    def grade(self, views: list[Tensor], features: Tensor) -> tuple[Tensor, Tensor]:
        """Return each edit's grade and its embedding, from the vectors of each of its views."""
        x = self.head.embed(views)
        if len(self.mean):
            x = torch.cat([x, (features - self.mean) / self.deviation], 1)
        return self.to_grades(self.head(x)), x


def write_graph(stored: StoredModel, path: Path, weights_file: str, int8: bool) -> None:
    """Write the graph to `path`. Its weights go in a file beside it, so that it loads faster."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, warnings.catch_warnings():
        # Tracing warns about every Python `if` on a tensor. The warnings can be hidden, because the
        # finished graph's grades are compared with the model's.
        warnings.simplefilter("ignore")
        grader, traced = Grader(stored, Path(scratch)), Path(scratch, path.name)
        if int8:
            quantise_encoder(grader.encoder, _ordinary_tokens(stored.pretrained.tokenizer))
            grader.head.quantise()
        tokens = torch.zeros(3, 5, dtype=torch.int64)
        mask = (torch.arange(5) < torch.tensor([[5], [4], [3]])).long()
        spans = torch.tensor([0, 0, 5, 1, 2]).repeat(2, grader.views, 1)
        torch.onnx.export(
            grader,
            (tokens, tokens.clone(), mask, spans, torch.zeros(2, len(grader.mean))),
            str(traced),
            input_names=list(_INPUTS),
            output_names=list(_OUTPUTS),
            dynamic_axes=_INPUTS | _OUTPUTS,
            opset_version=OPSET,
            dynamo=False,  # The newer converter takes over ten times as long.
        )
        del grader
        model = onnx.load(traced)
    # onnx's own `save_as_external_data` fails if the current folder has a file of that name.
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) >= _LARGE:
            onnx.external_data_helper.set_external_data(tensor, weights_file)
    onnx.save(model, path)
    shutil.copymode(path, path.with_name(weights_file))  # onnx lets only the owner read it.


def _ordinary_tokens(tokenizer: Tokenizer) -> Tensor:
    """A batch of ordinary headlines from the packaged sample, all cut to the same length."""
    edits = read_rows(SAMPLE / "train.csv", graded=False).edits[::10]
    texts = tokenizer.ids([edit.edited for edit in edits])
    length = min(tokenizer.max_length // 2, *map(len, texts))
    return torch.tensor([[*tokenizer.opening, *ids[:length], *tokenizer.closing] for ids in texts])


def _load_quietly(checkpoint: Path, attention: str) -> nn.Module:
    """Load the encoder without transformers' warning about the pooler, which no head reads."""
    logging = transformers.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        return transformers.AutoModel.from_pretrained(
            checkpoint, attn_implementation=attention, dtype=torch.float32
        )
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
