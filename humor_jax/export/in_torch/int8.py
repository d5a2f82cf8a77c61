"""Linear layers with 8-bit weights and activations, and a table of 8-bit embeddings.

ONNX Runtime's own `quantize_dynamic` gives a whole batch of activations one scale. An outlier in
one token then costs all the others their precision, and an edit's grade depends on which edits are
graded with it. Here each token has a scale of its own, and so has each column of a matrix.

A few components of a transformer's activations are large for every token, and would use up the
8-bit range. So a layer quantises only its input's difference from a typical input. The typical
input's product with the matrix is computed exactly, once, and added to the bias.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# Weights run only from -64 to 64. A CPU without VNNI instructions adds pairs of products in a
# signed 16-bit integer, where 2 * 255 * 64 just fits. Inputs are unsigned, with 128 for zero.
_LARGEST_WEIGHT, _LARGEST_INPUT, _ZERO = 64, 127, 128
_LARGEST_EMBEDDING = 127
_TINY = 1e-20  # Keeps the scale of a row of zeros from being zero.


def quantise_encoder(encoder: nn.Module, tokens: Tensor) -> None:
    """Replace the encoder's linear layers and its word embeddings with 8-bit ones, in place.

    `tokens` are a few ordinary sequences, from which each layer's typical input is taken.
    """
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
    encoder.set_input_embeddings(Int8Embedding(encoder.get_input_embeddings().weight))


class Int8Embedding(nn.Module):
    """Each row is stored as its difference from the mean row, with a scale of its own."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", table.mean(0))
        table = table - self.centre
        steps = table.abs().amax(1, keepdim=True).clamp(min=_TINY) / _LARGEST_EMBEDDING
        self.register_buffer("table", (table / steps).round().to(torch.int8))
        self.register_buffer("steps", steps)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.table[tokens].float() * self.steps[tokens] + self.centre


class Int8Linear(nn.Module):
    """Computes `x @ matrix + bias` in 8 bits, for `x` of shape [sequences, length, size].

    `centre` is a typical token's input, which is subtracted before `x` is quantised.
    """

    def __init__(self, matrix: Tensor, bias: Tensor | None, centre: Tensor) -> None:
        super().__init__()
        steps = matrix.abs().amax(0).clamp(min=_TINY) / _LARGEST_WEIGHT
        self.register_buffer("matrix", (matrix / steps).round().to(torch.int8).contiguous())
        self.register_buffer("steps", steps / _LARGEST_INPUT)
        self.register_buffer("centre", centre)
        self.register_buffer("bias", centre @ matrix + (0 if bias is None else bias))

    def forward(self, x: Tensor) -> Tensor:
        x = x - self.centre
        # This is the largest absolute value, without the cost of writing out `abs(x)` first.
        largest = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)) + _TINY
        y = _Product.apply(x * (_LARGEST_INPUT / largest), self.matrix, self.steps)
        return y * largest + self.bias


class _Product(torch.autograd.Function):
    """Computes `round(x) @ matrix * steps`, and is exported as ONNX Runtime's integer product."""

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
