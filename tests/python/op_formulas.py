"""The formulas of the larger ops, in PyTorch, for autograd to differentiate in float64."""

import torch
from torch.nn import functional

ACTIVATIONS = {
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "gelu_erf": functional.gelu,
    "silu": functional.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "relu_squared": lambda x: x.relu().square(),
}


def capped(x, cap):
    return x if cap is None else cap * torch.tanh(x / cap)


def attention(q, k, v, causal=True, scale=None, window=None, softcap=None, mask=None):
    """On [batch, length, heads, size]."""
    k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = capped(torch.einsum("bqhs,bkhs->bhqk", q, k) * (scale or q.shape[3] ** -0.5), softcap)
    distance = torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None] - torch.arange(k.shape[1])
    shown = ((distance >= 0) | (not causal)) & (distance.abs() < (window or 10**6))
    shown = shown if mask is None else (shown & mask)[:, None]
    weights = scores.masked_fill(~shown, -1e30).softmax(-1) * shown
    return torch.einsum("bhqk,bkhs->bqhs", weights, v)


def gated_delta_rule(q, k, v, log_decay, beta):
    """On [batch, length, heads, size]."""
    q, k = (x * (x.square().sum(-1, True) + 1e-6).rsqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    state, results = v.new_zeros(*v.shape[::2], k.shape[3], v.shape[3]), []
    for t in range(v.shape[1]):
        state = state * log_decay[:, t, :, None, None].exp()
        error = beta[:, t, :, None] * (v[:, t] - (state * k[:, t, :, :, None]).sum(-2))
        state = state + k[:, t, :, :, None] * error[:, :, None]
        results.append((state * q[:, t, :, :, None]).sum(-2) * k.shape[3] ** -0.5)
    return torch.stack(results, 1)


def rg_lru(decay, x, input_gate, recurrence_gate):
    """On [batch, length, channels]."""
    a = (-8 * functional.softplus(decay) * recurrence_gate.sigmoid()).exp()
    gated = input_gate.sigmoid() * x
    states = [gated[:, 0]]
    for t in range(1, x.shape[1]):
        states.append(a[:, t] * states[-1] + (1 - a[:, t] ** 2).sqrt() * gated[:, t])
    return torch.stack(states, 1)


def rope(positions, x, head_size, base):
    angles = torch.tensor(positions)[:, None, None] * base ** -(
        torch.arange(0, head_size, 2).double() / head_size
    )
    a, b = x.unflatten(-1, (-1, head_size)).chunk(2, -1)
    return torch.cat(
        [a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1
    ).flatten(1)


def assert_near(actual, expected, tolerance=1e-5):
    actual, expected = torch.as_tensor(actual).double(), expected.detach()
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()
