"""Multi-head self-attention among each state's own tokens, which are packed into one matrix."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cochpl_agent.networks.layers import HEAD_COUNT, Packing
from mtamcr_env.compiled import float_kernel, uint64


@float_kernel
def _compute_attention(projected: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outputs, (tokens, heads, size), and flat attention weights of `projected`, (tokens, 3, heads, size)."""
    head_count = projected.shape[2]
    size = projected.shape[3]
    scale = np.float32(1 / np.sqrt(size))
    pair_count = 0
    for count in counts:
        pair_count += count * count
    outputs = np.zeros((len(projected), head_count, size), np.float32)
    weights = np.empty(pair_count * head_count, np.float32)
    first = offset = uint64(0)
    for state in range(len(counts)):
        count = uint64(counts[state])
        for query in range(first, first + count):
            for head in range(head_count):
                peak = np.float32(-np.inf)
                for key in range(count):
                    score = np.float32(0)
                    for d in range(size):
                        score += projected[query, 0, head, d] * projected[first + key, 1, head, d]
                    weights[offset + key] = score * scale
                    peak = max(peak, score * scale)
                total = np.float32(0)
                for key in range(count):
                    weights[offset + key] = np.exp(max(weights[offset + key] - peak, np.float32(-30)))
                    total += weights[offset + key]
                for key in range(count):
                    weight = weights[offset + key] / total
                    weights[offset + key] = weight
                    for d in range(size):
                        outputs[query, head, d] += weight * projected[first + key, 2, head, d]
                offset += count
        first += count
    return outputs, weights


@float_kernel
def _compute_attention_gradient(
    projected: np.ndarray, counts: np.ndarray, weights: np.ndarray, outputs: np.ndarray, output_gradient: np.ndarray
) -> np.ndarray:
    """The gradient with respect to `projected`."""
    head_count = projected.shape[2]
    size = projected.shape[3]
    scale = np.float32(1 / np.sqrt(size))
    gradient = np.zeros(projected.shape, np.float32)
    first = offset = uint64(0)
    for state in range(len(counts)):
        count = uint64(counts[state])
        for query in range(first, first + count):
            for head in range(head_count):
                for key in range(first, first + count):
                    weight = weights[offset]
                    offset += uint64(1)
                    score_gradient = np.float32(0)
                    for d in range(size):
                        centred = projected[key, 2, head, d] - outputs[query, head, d]
                        score_gradient += output_gradient[query, head, d] * centred
                    score_gradient *= weight * scale
                    for d in range(size):
                        gradient[key, 2, head, d] += weight * output_gradient[query, head, d]
                    for d in range(size):
                        gradient[query, 0, head, d] += score_gradient * projected[key, 1, head, d]
                    for d in range(size):
                        gradient[key, 1, head, d] += score_gradient * projected[query, 0, head, d]
        first += count
    return gradient


class _PackedAttention(torch.autograd.Function):
    """For a few tokens in each state, this is several times faster on a CPU than torch's padded attention."""

    @staticmethod
    def forward(context: Any, projected: Tensor, counts: np.ndarray) -> Tensor:
        inputs = projected.detach().numpy()
        outputs, weights = _compute_attention(inputs, counts)
        context.arrays = inputs, counts, weights, outputs
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        inputs, counts, weights, outputs = context.arrays
        output_gradient = gradients[0].contiguous().numpy()
        return torch.from_numpy(_compute_attention_gradient(inputs, counts, weights, outputs, output_gradient)), None


def apply_attention(attention: nn.MultiheadAttention, tokens: Tensor, packing: Packing) -> Tensor:
    """What `attention` computes before its output projection, with the shape of `tokens`."""
    projected = functional.linear(tokens, attention.in_proj_weight, attention.in_proj_bias)
    head_shape = (3, HEAD_COUNT, attention.head_dim)
    if tokens.is_cpu:
        return _PackedAttention.apply(projected.unflatten(1, head_shape), packing.counts).flatten(1)
    query, key, value = packing.pad(projected).unflatten(2, head_shape).permute(2, 0, 3, 1, 4)
    mixed = functional.scaled_dot_product_attention(query, key, value, packing.attention_bias[:, None, None])
    return packing.pack(mixed.transpose(1, 2).flatten(2))
