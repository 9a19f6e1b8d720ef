"""Further graphs for the hard corpus's generator: `python generate.py FOLDER more_cases.py`.

Each is a function of an engine `o` and its inputs. A keyword argument is a place for a planted fault.
"""

import torch
from engines import GAINS, Jax, OnTorch, case, causal, normal, uniform, weight

# Adds the operation `is_max` to the engines: 1 at each row's maximum, and 0 elsewhere.
OnTorch.is_max = lambda _, x: (x >= x.amax(-1, keepdim=True)).to(x.dtype)
Jax.is_max = lambda _, x: (x >= x.max(-1, keepdims=True)).astype(x.dtype)


def positive(*shape):
    return lambda: torch.randn(*shape).square() * 1e-2


@case(
    dict(x=normal(32, 48), router=weight(48, 4), up=weight(48, 256), down=weight(256, 48)),
    dict(gain=GAINS),
    dtypes=("f32",),
)
def routed_experts(o, x, router, up, down, gain=1):
    """Runs in f32 only. In 16 bits, correct engines differ in the experts that they choose."""
    # Their errors would then be so large that a fault's size relative to them means nothing.
    scores = o.softmax(o.matmul(x, router))
    gates = scores * o.is_max(scores)
    total = x
    for expert in range(4):
        hidden = o.matmul(x, o.narrow(up, -1, 64 * expert, 64))
        hidden = o.silu(hidden * gain if gain != 1 and expert == 1 else hidden)
        result = o.narrow(gates, -1, expert, 1) * o.matmul(hidden, o.narrow(down, 0, 64 * expert, 64))
        total = total + result
    return total


@case(dict(x=normal(8, 24 * 32), w=weight(32, 96), u=weight(32, 96)), dict(gain=GAINS))
def gru(o, x, w, u, gain=1):
    state = o.tanh(o.narrow(x, -1, 0, 32))
    for step in range(1, 24):
        new, old = o.matmul(o.narrow(x, -1, 32 * step, 32), w), o.matmul(state, u)
        reset, keep = (o.sigmoid(o.narrow(new, -1, at, 32) + o.narrow(old, -1, at, 32)) for at in (0, 32))
        kept = reset * o.narrow(old, -1, 64, 32)
        candidate = o.tanh(o.narrow(new, -1, 64, 32) + (kept if gain == 1 else kept * gain))
        state = candidate + keep * (state - candidate)
    return state


@case(
    dict(g=normal(16, 8 * 64, std=0.1), m=normal(16, 64, std=0.05), v=positive(16, 64)),
    dict(gain=GAINS, eps=[1e-6, 1e-4, 1e-3]),
    dtypes=("f32", "bf16"),
)
def adam_updates(o, g, m, v, gain=1, eps=1e-8):
    updates = []
    for step in range(8):
        gradient = o.narrow(g, -1, 64 * step, 64)
        m = m * 0.9 + gradient * ((1 - 0.9) * gain)
        v = v * 0.99 + gradient * gradient * (1 - 0.99)
        updates.append(m / (o.sqrt(v) + eps))
    return o.cat(updates)


@case(
    dict(q=normal(2, 4, 64), k=normal(2, 16384, 64), v=normal(2, 16384, 64)),
    dict(gain=GAINS, keys=[16383, 16368]),
)
def decode_16k(o, q, k, v, gain=1, keys=16384):
    return o.attention(q, o.narrow(k, -2, 0, keys), o.narrow(v, -2, 0, keys), gain / 8)


@case(dict(x=normal(16, 1000, std=4), target=uniform(16, 1000, high=2e-3)), dict(gain=GAINS))
def cross_entropy_terms(o, x, target, gain=1):
    return target * o.log_softmax(x if gain == 1 else x * gain)


def llama(o, x, g, mask, *weights, gain=1, eps=1e-5):
    """Eight blocks, with a fault in the fifth."""
    for layer in range(8):
        wq, wk, wv, wo, gate, up, down = weights[7 * layer : 7 * layer + 7]
        layer_gain, layer_eps = (gain, eps) if layer == 4 else (1, 1e-5)
        h = o.rms_norm(x, g, layer_eps)
        x = x + o.matmul(o.attention(o.matmul(h, wq), o.matmul(h, wk), o.matmul(h, wv), layer_gain / 7, mask), wo)
        h = o.rms_norm(x, g, 1e-5)
        x = x + o.matmul(o.silu(o.matmul(h, gate)) * o.matmul(h, up), down)
    return x


SHAPES = dict(wq=(48, 48), wk=(48, 48), wv=(48, 48), wo=(48, 48), gate=(48, 96), up=(48, 96), down=(96, 48))
WEIGHTS = {f"{name}{layer}": weight(*shape) for layer in range(8) for name, shape in SHAPES.items()}
INPUTS = dict(x=normal(1, 24, 48), g=normal(48, mean=1, std=0.1), mask=causal(24))
case(INPUTS | WEIGHTS, dict(gain=GAINS + [2], eps=[1e-3, 0.1, 1]))(llama)
