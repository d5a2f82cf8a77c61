"""transformers' encoder with our head on top, through `torch.onnx.export`."""

import math
import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from torch import Tensor, nn

from humor_jax.batching.tokenization import Tokenizer
from humor_jax.data.rows import read_rows
from humor_jax.data.sources import SAMPLE
from humor_jax.errors import HumorJaxError
from humor_jax.export.in_torch.heads import HEADS, Spans
from humor_jax.export.in_torch.int8 import quantise
from humor_jax.models.encoders.transformer import Transformer
from humor_jax.models.losses import Judges, Logistic, Loss
from humor_jax.runs.stored import StoredModel

OPSET = 17
_LARGE = 64  # Numbers in a tensor. Smaller ones stay in the graph, since some are shapes.
_ROWS, _EDITS = {0: "sequences", 1: "length"}, {0: "edits"}
_INPUTS = {"tokens": _ROWS, "types": _ROWS, "mask": _ROWS, "spans": _EDITS, "features": _EDITS}
_OUTPUTS = {"grades": _EDITS, "embeddings": _EDITS}
# For each way in which a loss turns a head's outputs into a grade, the same in PyTorch.
_GRADES: dict[Any, Callable[[Tensor], Tensor]] = {
    Loss.grades: lambda outputs: outputs[:, 0],
    Logistic.grades: lambda outputs: outputs[:, 0].sigmoid(),
    Judges.grades: lambda outputs: outputs.softmax(1) @ torch.arange(float(Judges.outputs)),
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
        """`checkpoint` is an empty folder, in which the encoder is handed to transformers."""
        super().__init__()
        model, pretrained = stored.model, stored.pretrained
        pretrained.save_inputs(checkpoint)
        params = pretrained.save_weights(checkpoint, stored.params)
        self.encoder = _load_quietly(checkpoint, attention)
        self.head = HEADS[stored.config.head_type](model.head.abstract, params)
        self.views, self.shape = model.views, pretrained.architecture
        self.rescales = model.encoder.abstract.rescales  # type: ignore[attr-defined]
        self.to_grades = _GRADES[type(model.loss).grades]
        for name in "mean", "deviation":
            self.register_buffer(name, torch.tensor(params.get(f"features.{name}", [])))
        self.requires_grad_(False).eval()

    def forward(
        self, tokens: Tensor, types: Tensor, mask: Tensor, spans: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor]:
        vectors = self.read(tokens, types, mask, spans.flatten(0, 1))
        return self.grade([vectors[view :: self.views] for view in range(self.views)], features)

    def read(self, tokens: Tensor, types: Tensor, mask: Tensor, spans: Tensor) -> Tensor:
        """What the head takes from the encoder for each span."""
        positions = torch.arange(tokens.shape[1])[None] + self.shape.first_position
        layers = self.encoder(
            tokens,
            attention_mask=mask,
            position_ids=positions,
            output_hidden_states=True,
            **({"token_type_ids": types} if self.shape.types else {}),
            **({"use_cache": False} if self.shape.causal else {}),
        ).hidden_states
        if self.rescales:
            layers = [x * (x.square().mean(2, keepdim=True) + 1e-12).rsqrt() for x in layers]
        return self.head.read(list(layers), Spans(spans, mask))

    def grade(self, views: list[Tensor], features: Tensor) -> tuple[Tensor, Tensor]:
        """Each edit's grade and its embedding."""
        x = self.head.embed(views)
        if len(self.mean):
            x = torch.cat([x, (features - self.mean) / self.deviation], 1)
        return self.to_grades(self.head(x)), x


def write_graph(stored: StoredModel, path: Path, weights_file: str, int8: bool) -> None:
    """The weights go in a file of their own beside `path`, which is quicker to load."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, warnings.catch_warnings():
        # Tracing warns of every branch. The export's own check shows whether one mattered.
        warnings.simplefilter("ignore")
        grader, traced = Grader(stored, Path(scratch)), Path(scratch, path.name)
        if int8:
            quantise(grader.encoder, _ordinary_tokens(stored.pretrained.tokenizer))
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
    # `save_as_external_data` would refuse a name that is taken in the current folder.
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) >= _LARGE:
            onnx.external_data_helper.set_external_data(tensor, weights_file)
    onnx.save(model, path)
    shutil.copymode(path, path.with_name(weights_file))  # It is created for its owner alone.


def _ordinary_tokens(tokenizer: Tokenizer) -> Tensor:
    """The first tokens of some of the packaged sample's headlines, which no check reads."""
    edits = read_rows(SAMPLE / "train.csv", graded=False).edits[::10]
    texts = tokenizer.ids([edit.edited for edit in edits])
    length = min(tokenizer.max_length // 2, *map(len, texts))
    return torch.tensor([[*tokenizer.opening, *ids[:length], *tokenizer.closing] for ids in texts])


def _load_quietly(checkpoint: Path, attention: str) -> nn.Module:
    """transformers would report the pooler as missing, and no head reads it."""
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
