"""A CUDA extension, which PyTorch builds when this file is imported."""

import torch
from torch.utils.cpp_extension import load_inline

KERNEL = """
__global__ void reverse_kernel(const float *x, float *y) { y[threadIdx.x] = x[blockDim.x - 1 - threadIdx.x]; }
void launch(const float *x, float *y, int count) { reverse_kernel<<<1, count>>>(x, y); }
"""

OPERATOR = """
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>
void launch(const float *x, float *y, int count);
at::Tensor reverse(const at::Tensor &x) {
    at::Tensor y = at::empty_like(x);
    launch(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}
TORCH_LIBRARY(parity_tests, library) { library.def("reverse", reverse); }
"""

load_inline("parity_tests", OPERATOR, KERNEL, is_python_module=False, no_implicit_headers=True)
reverse = torch.ops.parity_tests.reverse
