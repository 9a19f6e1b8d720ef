"""The loss of connectionist temporal classification, by the forward algorithm."""

import math

import torch
from torch import Tensor

from .table import Value, rule


@rule("_ctc_loss")
def ctc_loss(
    out: Value, log_probs: Tensor, targets: Tensor, frames: Value, labels: Value, blank: int = 0, *_: Value
) -> Value:
    """`frames` and `labels` are the lengths of each sequence's input and target."""
    frames, labels = (torch.as_tensor(x, device=log_probs.device).long().reshape(-1, 1) for x in (frames, labels))
    places = torch.arange(targets.shape[-1], device=log_probs.device)
    if targets.dim() == 1:
        targets = targets[(labels.cumsum(0) - labels + places).clamp_max(len(places) - 1)]
    targets = targets.long().where(places < labels, blank)
    # The states are the labels, with a blank around each. A path may skip the blank between different labels.
    states = torch.constant_pad_nd(
        torch.stack([targets, torch.full_like(targets, blank)], -1).flatten(1), [1, 0], blank
    )
    may_skip = (states != blank) & (states != shifted(states, 2, blank))

    paths = shifted(torch.full_like(states, -math.inf, dtype=log_probs.dtype), 1, 0)
    for time, frame in enumerate(log_probs):
        ways = [paths, shifted(paths, 1, -math.inf), shifted(paths, 2, -math.inf).where(may_skip, -math.inf)]
        paths = (torch.stack(ways).logsumexp(0) + frame.gather(1, states)).where(time < frames, paths)
    endings = torch.stack([paths.gather(1, 2 * labels), shifted(paths, 1, -math.inf).gather(1, 2 * labels)])
    return -endings.logsumexp(0), None


def shifted(x: Tensor, distance: int, fill: float) -> Tensor:
    return torch.constant_pad_nd(x, [distance, 0], fill)[:, :-distance]
