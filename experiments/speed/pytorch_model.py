"""Duluth's model in PyTorch and transformers, with helpers for torch.compile and CUDA graphs."""

import torch
from transformers import AutoModel

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"


class Duluth(torch.nn.Module):
    def __init__(self, folder, **overrides):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(
            folder, attn_implementation="sdpa", add_pooling_layer=False, **overrides
        )
        self.output = torch.nn.Linear(4 * self.encoder.config.hidden_size, 1)

    def spans(self, tokens, mask, weights):
        # Given a mask with two axes, transformers would wait for the device to inspect it.
        mask = mask[:, None, None, :]
        hidden = self.encoder(tokens, attention_mask=mask).last_hidden_state
        return (hidden.float() * weights[..., None]).sum(1)

    def packed_spans(self, tokens, positions, segments, span_tokens, span_ids, sizes):
        mask = (segments[:, :, None] == segments[:, None, :])[:, None]
        hidden = self.encoder(tokens, attention_mask=mask, position_ids=positions).last_hidden_state
        picked = hidden.flatten(0, 1)[span_tokens].float()
        sums = picked.new_zeros(len(sizes) + 1, picked.shape[1]).index_add(0, span_ids, picked)
        return sums[:-1] / sizes[:, None]

    def grade(self, x, y):
        return self.output(torch.cat([x, y, (x - y).abs(), x * y], dim=-1))[:, 0]


def compile_layers(model, dynamic):
    """Compile each layer separately, so that all the layers reuse one compilation.

    With `dynamic`, that compilation also serves every input shape.
    """
    torch._dynamo.config.recompile_limit = 64
    for part in model.encoder.embeddings, *model.encoder.encoder.layer:
        part.compile(dynamic=dynamic)


def graphed(function):
    """Wrap a function of tensors so that it replays one CUDA graph for each set of shapes."""
    graphs, pool, side = {}, torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def run_and_record(tensors):
        graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # Compiling and first allocations cannot be recorded.
            function(*inputs)
        with torch.cuda.graph(graph, pool, side):  # Recording runs nothing.
            function(*inputs)
        return graph, inputs

    def call(*tensors):
        if (shapes := tuple(tensor.shape for tensor in tensors)) not in graphs:
            graphs[shapes] = run_and_record(tensors)
            return
        graph, inputs = graphs[shapes]
        for place, tensor in zip(inputs, tensors, strict=True):
            place.copy_(tensor)
        graph.replay()

    return call
