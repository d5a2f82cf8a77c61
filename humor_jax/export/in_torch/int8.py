"""An encoder's linear layers with 8-bit weights and activations.

ONNX Runtime's `quantize_dynamic` gives a whole batch of activations one scale. One token's outlier
then blurs all the others, and an edit's grade depends on which edits are graded with it. Here
each token has a scale of its own, and so has each column of a matrix.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# A CPU without VNNI adds two products in 16 bits, which 2 * 255 * 64 just fits.
_LARGEST_WEIGHT, _LARGEST_INPUT, _ZERO = 64, 127, 128
_TINY = 1e-20  # The scale of a row of zeros.


def quantise(encoder: nn.Module) -> None:
    for name, layer in list(encoder.named_modules()):
        if isinstance(layer, nn.Linear):
            encoder.set_submodule(name, Int8Linear(layer.weight.T, layer.bias))
        elif isinstance(layer, Conv1D):  # GPT-2's linear layer, which is stored transposed.
            encoder.set_submodule(name, Int8Linear(layer.weight, layer.bias))


class Int8Linear(nn.Module):
    def __init__(self, matrix: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        steps = matrix.abs().amax(0).clamp(min=_TINY) / _LARGEST_WEIGHT
        self.register_buffer("matrix", (matrix / steps).round().to(torch.int8).contiguous())
        self.register_buffer("steps", steps / _LARGEST_INPUT)
        self.bias = bias

    def forward(self, x: Tensor) -> Tensor:
        # Two reductions only read `x`, where its absolute value would be written out first.
        largest = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)) + _TINY
        y = _Product.apply(x * (_LARGEST_INPUT / largest), self.matrix, self.steps) * largest
        return y if self.bias is None else y + self.bias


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
