"""The heads of models/heads/ in PyTorch, for inference only.

Every ONNX export's grades are compared with the JAX model's, which catches a head here that
computes something different from its JAX original.
"""

from typing import Any

import torch
from torch import Tensor, nn

from humor_jax.batching.batch import Params
from humor_jax.export.in_torch.int8 import Int8Linear
from humor_jax.models.heads import average, contrast, focus, kernel
from humor_jax.models.pooling import POOLS


class Spans:
    """For each span, masks of the tokens that a head may pool. Each row holds one sequence."""

    def __init__(self, spans: Tensor, mask: Tensor) -> None:
        self.row, begin, end, start, stop = spans.unbind(1)
        column = torch.arange(mask.shape[1])

        def between(first: Tensor, last: Tensor) -> Tensor:
            return (first[:, None] <= column) & (column < last[:, None])

        self.tokens = {
            "span": between(start, stop),
            "headline": mask.index_select(0, self.row).bool(),
            "last": between(end - 1, end),
            "context": between(begin, start) | between(stop, end),
        }

    def rows(self, hidden: Tensor) -> Tensor:
        """The token vectors of each span's sequence, as [spans, length, size]."""
        return hidden.index_select(0, self.row)

    def mean(self, hidden: Tensor, pool: str) -> Tensor:
        chosen = self.tokens[pool].float()[:, None]
        return (chosen / chosen.sum(2, keepdim=True) @ self.rows(hidden))[:, 0]


class Head(nn.Module):
    """A head works in three steps, like the JAX head `original` whose parameters it copies.

    `read` pools the encoder's layers to [spans, size]. `embed` joins each edit's views to
    [edits, width]. `forward` maps that to [edits, outputs].
    """

    def __init__(self, original: Any, params: Params) -> None:
        super().__init__()
        self.original = original
        for name, array in params.items():
            if name.startswith("head."):
                own = name.removeprefix("head.").replace(".", "_")
                self.register_buffer(own, torch.tensor(array))

    def read(self, layers: list[Tensor], spans: Spans) -> Tensor:
        raise NotImplementedError

    def embed(self, views: list[Tensor]) -> Tensor:
        return torch.cat(views, 1)

    def quantise(self) -> None:
        """Store the head's large matrices in 8 bits. Only the kernel head has one."""

    def hidden(self, x: Tensor) -> Tensor:
        return x @ self.hidden_kernel + self.hidden_bias

    def output(self, x: Tensor) -> Tensor:
        return x @ self.output_kernel + self.output_bias


class Average(Head):
    def read(self, layers: list[Tensor], spans: Spans) -> Tensor:
        return spans.mean(layers[-1], "headline")

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.hidden(x).tanh())


class Contrast(Head):
    def read(self, layers: list[Tensor], spans: Spans) -> Tensor:
        if not self.original.mixes:
            return spans.mean(layers[-1], "span")
        weights = self.scale * self.mix.softmax(0)
        return sum(weights[i] * spans.mean(layer, "span") for i, layer in enumerate(layers))

    def embed(self, views: list[Tensor]) -> Tensor:
        if len(views) == 1:
            return views[0]
        x, y = views
        return torch.cat([x, y, (x - y).abs(), x * y], 1)

    def forward(self, x: Tensor) -> Tensor:
        if not self.original.linear:
            x, norm = self.hidden(x).tanh(), self.original.norm
            x = torch.layer_norm(
                x, [norm.num_features], self.norm_scale, self.norm_bias, norm.epsilon
            )
        return self.output(x)


class Focus(Head):
    def read(self, layers: list[Tensor], spans: Spans) -> Tensor:
        hidden = torch.cat([layers[-1], layers[-2]], 2)
        rows, span, outside = (
            spans.rows(hidden),
            spans.mean(hidden, "span"),
            spans.tokens["context"],
        )
        scores = (rows @ (span @ self.attention.T)[:, :, None])[:, :, 0]
        weights = scores.masked_fill(~outside, torch.finfo(torch.float32).min).softmax(1) * outside
        return torch.stack([rows[:, 0], span, (weights[:, None] @ rows)[:, 0]], 1)

    def embed(self, views: list[Tensor]) -> Tensor:
        return torch.cat([views[view][:, which] for view, which in self.original.chosen], 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.hidden(x)
        return self.output(torch.where(x > 0, x, self.slope * x))


class Kernel(Head):
    def __init__(self, original: Any, params: Params) -> None:
        super().__init__(original, params)
        self.register_buffer("squares", self.support.square().sum(1))
        self.int8_products: Int8Linear | None = None

    def quantise(self) -> None:
        """Quantise the training rows. Their squared lengths were taken first, and stay exact."""
        self.int8_products = Int8Linear(self.support.T, None, torch.zeros_like(self.centre))

    def read(self, layers: list[Tensor], spans: Spans) -> Tensor:
        bands = [
            spans.mean(sum(layers[low + 1 : high + 1], layers[low]), list(POOLS)[pool])
            / (high + 1 - low)
            for pool, low, high in self.original.bands
        ]
        return torch.cat(bands, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.centre) * self.scale
        products = self.int8_products(x[None])[0] if self.int8_products else x @ self.support.T
        distances = x.square().sum(1, keepdim=True) + self.squares - 2 * products
        similarities = (distances.relu() * (-0.5 / self.width)).exp()
        return similarities @ self.coefficients[:, None] + self.bias


HEADS: dict[type, type[Head]] = {
    average.Average: Average,
    contrast.Contrast: Contrast,
    focus.Focus: Focus,
    kernel.Kernel: Kernel,
}
