"""An encoder's linear layers with 8-bit weights and activations.

ONNX Runtime's `quantize_dynamic` gives a whole batch of activations one scale. One token's outlier
then blurs all the others, and an edit's grade depends on which edits are graded with it. Here
each token has a scale of its own, and so has each column of a matrix.

A few components of a transformer's activations are large for every token, and would use up the
range. So only an input's difference from a typical one is quantised, and the typical one's exact
product joins the bias. On roberta-base that cut the error of a grade to a third.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# A CPU without VNNI adds two products in 16 bits, which 2 * 255 * 64 just fits.
_LARGEST_WEIGHT, _LARGEST_INPUT, _ZERO = 64, 127, 128
_TINY = 1e-20  # The scale of a row of zeros.


def quantise(encoder: nn.Module, tokens: Tensor) -> None:
    """`tokens` are a few ordinary sequences, which show each layer's typical input."""
    layers = {n: m for n, m in encoder.named_modules() if isinstance(m, nn.Linear | Conv1D)}
    centres = {}

    def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        centres[layer] = inputs[0].flatten(0, -2).median(0).values

    for layer in layers.values():
        layer.register_forward_pre_hook(note)
    encoder(tokens)
    for name, layer in layers.items():
        # Conv1D is GPT-2's linear layer, which is stored transposed.
        matrix = layer.weight if isinstance(layer, Conv1D) else layer.weight.T
        encoder.set_submodule(name, Int8Linear(matrix, layer.bias, centres[layer]))


class Int8Linear(nn.Module):
    def __init__(self, matrix: Tensor, bias: Tensor | None, centre: Tensor) -> None:
        super().__init__()
        steps = matrix.abs().amax(0).clamp(min=_TINY) / _LARGEST_WEIGHT
        self.register_buffer("matrix", (matrix / steps).round().to(torch.int8).contiguous())
        self.register_buffer("steps", steps / _LARGEST_INPUT)
        self.register_buffer("centre", centre)
        self.register_buffer("bias", centre @ matrix + (0 if bias is None else bias))

    def forward(self, x: Tensor) -> Tensor:
        x = x - self.centre
        # Two reductions only read `x`, where its absolute value would be written out first.
        largest = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)) + _TINY
        y = _Product.apply(x * (_LARGEST_INPUT / largest), self.matrix, self.steps)
        return y * largest + self.bias


class _Product(torch.autograd.Function):
    """`round(x) @ matrix * steps`, which becomes ONNX Runtime's integer product."""

    @staticmethod
    def forward(_: Any, x: Tensor, matrix: Tensor, steps: Tensor) -> Tensor:
        return x.round() @ matrix.float() * steps

    @staticmethod
    def symbolic(graph: Any, x: Any, matrix: Any, steps: Any) -> Any:
        one = graph.op("Constant", value_t=torch.tensor(1.0))
        zero = graph.op("Constant", value_t=torch.tensor(_ZERO, dtype=torch.uint8))
        rounded = graph.op("QuantizeLinear", x, one, zero)
        y = graph.op("com.microsoft::MatMulIntegerToFloat", rounded, matrix, one, steps, zero)
        return y.setType(x.type().with_sizes([None, None, matrix.type().sizes()[1]]))
