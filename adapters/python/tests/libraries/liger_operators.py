"""Liger Kernel's operators, each beside its plain PyTorch formula."""

import torch
import torch.nn.functional as F
from gradients import with_gradients


def ops():
    import liger_kernel.ops

    return liger_kernel.ops


def functional():
    import liger_kernel.transformers.functional

    return liger_kernel.transformers.functional


def unit(x):
    return x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def rms_norm(x, weight):
    return unit(x).to(x.dtype) * weight


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos.unsqueeze(1) + torch.cat([-second, first], -1) * sin.unsqueeze(1)


def doubled(angles):
    """The tables of a rotary embedding, whose halves are equal."""
    angles = torch.cat([angles, angles], -1).detach()
    return angles.cos(), angles.sin()


def sections(angles):
    half = angles.shape[-1]
    return [half // 3, half // 3, half - 2 * (half // 3)]


def multimodal_rope(q, k, angles):
    tables = [table.split(sections(angles) * 2, -1) for table in doubled(angles)]
    cos, sin = (torch.cat([part[at % 3] for at, part in enumerate(parts)], -1) for parts in tables)
    return rotated(q, cos, sin), rotated(k, cos, sin)


def phases(angles):
    return torch.polar(torch.ones_like(angles.float()), angles.detach().float())


def complex_rope(x, angles):
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    real, imaginary, turn = pairs.real, pairs.imag, torch.view_as_real(phases(angles)).unsqueeze(1)
    cos, sin = turn.unbind(-1)
    return torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1).flatten(-2).to(x.dtype)


def jensen_shannon(log_q, log_p):
    log_q, log_p = log_q.float(), log_p.float()
    log_mean = (0.5 * log_p.exp() + 0.5 * log_q.exp()).log()
    return 0.5 * (log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)).sum() / len(log_q)


def sparsemax(x):
    ordered = x.float().sort(-1, descending=True).values
    threshold = ((ordered.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1)).amax(-1, keepdim=True)
    return (x.float() - threshold).relu().to(x.dtype)


def multi_token_attention(scores, weight):
    is_future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    weights = F.pad(scores.masked_fill(is_future, -1e9).softmax(-1), [1, 1, 2, 0])
    return F.conv2d(weights, weight).masked_fill(is_future, 0)


def neighbourhood_attention(q, k, v):
    places = torch.arange(q.shape[2])
    scores = q @ k.mT * q.shape[-1] ** -0.5
    return scores.masked_fill((places - places.unsqueeze(1)).abs() > 3, -torch.inf).softmax(-1) @ v


def attention_residuals(blocks, query, weight):
    scores = (rms_norm(blocks, weight).float() * query).sum(-1, keepdim=True)
    return (scores.softmax(0) * blocks).sum(0).to(blocks.dtype)


def hyper_connection_coefficients(x, phi, bias, scales):
    streams = x.shape[-2]
    flat = x.flatten(-2).float()
    mixed = flat @ phi.float() * (flat.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    parts = zip(
        mixed.split([streams, streams, streams**2], -1), bias.float().split([streams, streams, streams**2]), strict=True
    )
    before, after, matrix = (part * scale + shift for (part, shift), scale in zip(parts, scales.float(), strict=True))
    matrix = matrix.unflatten(-1, (streams, streams)).softmax(-1) + 1e-6
    for axis in [-2, -1, -2, -1, -2]:
        matrix = matrix / (matrix.sum(axis, keepdim=True) + 1e-6)
    return before.sigmoid(), 2 * after.sigmoid(), matrix


def routed(scores):
    """Two different experts for each token, which do not depend on the inputs."""
    return (
        (torch.arange(len(scores), device=scores.device).unsqueeze(1) + torch.arange(2, device=scores.device)) % 4
    ), scores.softmax(-1)


def experts(x, up, down, scores):
    chosen, weights = routed(scores)
    gate, value = torch.einsum("th,tkih->tki", x, up[chosen]).chunk(2, -1)
    return (torch.einsum("tki,tkhi->tkh", F.silu(gate) * value, down[chosen]) * weights.unsqueeze(-1)).sum(1)


def cross_entropy_and_distance(x, teacher, ids):
    distance = (x.float().softmax(-1) - teacher.detach().float().softmax(-1)).abs().sum(-1) * 0.5
    return F.cross_entropy(x.float(), ids, reduction="none"), distance


def clipped_policy_loss(logits, old, ids):
    """GRPO for one sequence with an advantage of 1. The last position predicts no token."""
    ratio = (-F.cross_entropy(logits[:-1].float(), ids, reduction="none") - old.detach().float()).exp()
    return -ratio.clamp_max(1.2).mean()


def liger_policy_loss(logits, old, ids):
    ones = torch.ones(1, len(ids), device=ids.device)
    arguments = logits[None], old.detach().float()[None], None, ids[None], ones[:, 0], ones.int()
    return ops().GrpoLossFunction.apply(*arguments, 1.0, 0.0, 0.2, 0.2, False)[0]


def centred_score(x, weight, ids):
    """REINFORCE with an advantage of 1, for a sampler whose first three tokens each have a probability of 0.1."""
    logs = F.linear(x, weight).float().log_softmax(-1)
    p = logs.detach().exp()
    tail_ratio = 0.7 / (1 - p[:, :3].sum(-1, keepdim=True)).clamp_min(1e-6)
    expected = ((0.1 - tail_ratio * p[:, :3]) * logs[:, :3]).sum(-1) + (tail_ratio * p * logs.detach()).sum(-1)
    return (expected + F.nll_loss(logs, ids, reduction="none")).mean()


def liger_centred_score(x, weight, ids):
    ones = torch.ones(1, len(ids), device=ids.device)
    head = torch.arange(3, device=ids.device).repeat(1, len(ids), 1)
    sampler = (ones * 0.1).log(), head, torch.full_like(head, 0.1, dtype=torch.float32).log()
    return ops().LigerFusedLinearScoreCenteringFunction.apply(x[None], weight, ids[None], ones, ones, *sampler)[0]


def log_p(x):
    return x.log_softmax(-1)


def target(x):
    return x.detach().softmax(-1)


# For each operator, its formula and its call of Liger.
OPERATORS = {
    "softmax": (lambda x: x.softmax(-1), lambda x: functional().liger_softmax(x)),
    "sparsemax": (sparsemax, lambda x: functional().liger_sparsemax(x)),
    "relu_squared": (lambda x: x.relu().square(), lambda x: functional().liger_relu_squared(x)),
    "swiglu": (lambda a, b: F.silu(a) * b, lambda a, b: functional().liger_swiglu(a, b)),
    "fused_gate_up": (
        lambda a, b: F.silu(a) * b,
        lambda a, b: ops().LigerFusedGateUpSiLUMulFunction.apply(torch.cat([a, b], -1)),
    ),
    "geglu": (lambda a, b: F.gelu(a, approximate="tanh") * b, lambda a, b: functional().liger_geglu(a, b)),
    "dyt": (lambda x, a, w, b: (a * x).tanh() * w + b, lambda *args: functional().liger_dyt(*args)),
    "rms_norm": (rms_norm, lambda x, w: functional().liger_rms_norm(x, w, 1e-6)),
    "add_rms_norm": (
        lambda x, r, w: (rms_norm(x + r, w), x + r),
        lambda x, r, w: functional().liger_fused_add_rms_norm(x, r, w, 1e-6),
    ),
    "modulated_rms_norm": (
        lambda x, w, scale, shift: rms_norm(x, w) * (1 + scale) + shift,
        lambda *args: functional().liger_modulated_rms_norm(*args),
    ),
    "poly_norm": (
        lambda x, w, b: sum(w[at] * unit(x.float() ** (3 - at)).to(x.dtype) for at in range(3)) + b,
        lambda *args: functional().liger_poly_norm(*args),
    ),
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-6),
        lambda x, w, b: functional().liger_layer_norm(x, w, b, 1e-6),
    ),
    "group_norm": (
        lambda x, w, b: F.group_norm(x, 2, w, b, 1e-6),
        lambda x, w, b: functional().liger_group_norm(x, w, b, len(w), 2, 1e-6),
    ),
    "embedding": (lambda w, ids: F.embedding(ids, w), lambda w, ids: ops().LigerEmbeddingFunction.apply(w, ids)),
    "rope": (
        lambda q, k, angles: [rotated(x, *doubled(angles)) for x in (q, k)],
        lambda q, k, angles: functional().liger_rope(q, k, *doubled(angles)),
    ),
    "multimodal_rope": (
        multimodal_rope,
        lambda q, k, angles: functional().liger_qwen2vl_mrope(q, k, *doubled(angles), sections(angles)),
    ),
    "strided_rope": (
        lambda q, k, angles: [rotated(x, *doubled(angles[:, None])) for x in (q, k)],
        lambda q, k, angles: ops().LigerStridedRopeFunction.apply(q, k, *doubled(angles)),
    ),
    "llama4_rope": (
        lambda q, k, angles: [complex_rope(x, angles) for x in (q, k)],
        lambda q, k, angles: ops().LigerLlama4RopeFunction.apply(q, k, phases(angles)),
    ),
    "cross_entropy": (F.cross_entropy, lambda x, ids: functional().liger_cross_entropy(x, ids)),
    "linear_cross_entropy": (
        lambda x, w, ids: F.cross_entropy(F.linear(x, w).float(), ids),
        lambda x, w, ids: functional().liger_fused_linear_cross_entropy(x, w, ids),
    ),
    "cross_entropy_and_distance": (
        cross_entropy_and_distance,
        lambda x, t, ids: ops().LigerFusedCETVDFunction.apply(x, t.detach(), ids),
    ),
    "scaled_cross_entropy": (
        lambda x, w, ids: F.cross_entropy(F.linear(x, w).float() / 2, ids, reduction="none"),
        lambda x, w, ids: ops().LigerFusedLinearScaledCrossEntropyFunction.apply(x, w, ids, 2.0),
    ),
    "parallel_cross_entropy": (
        lambda x, ids: F.cross_entropy(x.float(), ids, reduction="none")[None],
        lambda x, ids: ops().LigerVocabParallelCEFunction.apply(x[None], ids[None], None, -100, 0, "pytorch", "global"),
    ),
    "policy_loss": (clipped_policy_loss, liger_policy_loss),
    "centred_score": (centred_score, liger_centred_score),
    "kl_div": (
        lambda x, t: F.kl_div(log_p(x).float(), log_p(t.detach()).float(), reduction="batchmean", log_target=True),
        lambda x, t: functional().liger_kl_div(log_p(x), log_p(t.detach()), reduction="batchmean", log_target=True),
    ),
    "linear_kl_div": (
        lambda x, w, t: F.kl_div(log_p(F.linear(x, w).float()), target(t).float(), reduction="batchmean"),
        lambda x, w, t: functional().liger_fused_linear_kl_div(x, w, target(t)),
    ),
    "jsd": (
        lambda x, t: jensen_shannon(log_p(x), log_p(t.detach())),
        lambda x, t: functional().liger_jsd(log_p(x), log_p(t.detach())),
    ),
    "linear_jsd": (
        lambda x, w, t, v: jensen_shannon(log_p(F.linear(x, w).float()), log_p(F.linear(t, v).detach().float())),
        lambda x, w, t, v: functional().liger_fused_linear_jsd(x, w, t.detach(), v.detach()),
    ),
    "tvd": (
        lambda x, t: (x.softmax(-1) - target(t)).abs().float().sum() * 0.5 / len(x),
        lambda x, t: functional().liger_tvd(x.softmax(-1), target(t), reduction="batchmean"),
    ),
    "multi_token_attention": (
        multi_token_attention,
        lambda s, w: functional().liger_multi_token_attention(s, w, padding=1),
    ),
    "neighbourhood_attention": (
        neighbourhood_attention,
        lambda *args: functional().liger_fused_neighborhood_attention(*args),
    ),
    "attention_residuals": (attention_residuals, lambda *args: functional().liger_attn_res(*args)),
    "mhc_coefficients": (
        hyper_connection_coefficients,
        lambda x, phi, b, scales: functional().liger_mhc_coeffs(
            x, phi, b.float(), *scales.float(), allow_fp32=True, tmax=3
        ),
    ),
    "mhc_pre": (lambda x, h: (x * h.unsqueeze(-1)).sum(-2), lambda x, h: functional().liger_mhc_pre(x, h.float())),
    "mhc_post": (
        lambda x, y, h, matrix: matrix @ x + h.unsqueeze(-1) * y.unsqueeze(-2),
        lambda x, y, h, matrix: functional().liger_mhc_post_res(x, y, h.float(), matrix.float()),
    ),
    "mlp": (
        lambda x, gate, up, down: F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down),
        lambda *args: ops().LigerMLPFunction.apply(*args),
    ),
    "tiled_mlp": (
        lambda x: F.silu(x) * x.flip(-1),
        lambda x: ops().LigerTiledMLPFunction.apply(
            lambda _, x: functional().liger_swiglu(x.clone(), x.flip(-1)), None, x, 2
        ),
    ),
    "experts": (
        experts,
        lambda x, up, down, scores: ops().LigerFusedMoEFunction.apply(
            x, up, down, routed(scores)[0].int(), routed(scores)[1]
        ),
    ),
}


def operator(name, is_liger):
    return with_gradients(OPERATORS[name][is_liger])
