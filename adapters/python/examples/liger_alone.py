"""Calls that Liger Kernel 0.8.7 gets wrong, each beside PyTorch's result on the CPU.

With no GPU, run it as `cargo parity emulate python liger_alone.py`.
"""

import torch
import torch.nn.functional as F
from liger_kernel.transformers.functional import liger_fused_linear_jsd, liger_group_norm

# The teacher is sure of the first of four classes, and the student has no preference.
one, student, teacher = torch.ones(1, 1), torch.zeros(4, 1), torch.tensor([[200.0], [0.0], [0.0], [0.0]])
loss = liger_fused_linear_jsd(one.cuda(), student.cuda(), one.cuda(), teacher.cuda(), jsd_beta=0.0)
right = F.kl_div(student.T.log_softmax(-1), teacher.T.softmax(-1), reduction="batchmean")
print(f"forward KL divergence: {loss.item()}, and on the CPU {right.item()}")

x, weight, bias = torch.tensor([[[10000.0, 10001.0, 10002.0]]]), torch.ones(1), torch.zeros(1)
y = liger_group_norm(x.cuda(), weight.cuda(), bias.cuda(), 1, 1, 1e-6)
print(f"group norm: {y.tolist()}, and on the CPU {F.group_norm(x, 1, weight, bias, 1e-6).tolist()}")
