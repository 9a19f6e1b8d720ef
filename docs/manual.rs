//! The manual's examples, which are compiled as doctests.

#[cfg(doctest)]
#[doc = include_str!("tutorial.md")]
#[doc = include_str!("guides/adapter.md")]
#[doc = include_str!("guides/attention-and-gradients.md")]
#[doc = include_str!("guides/cuda-kernel.md")]
#[doc = include_str!("guides/quantised-kernel.md")]
#[doc = include_str!("guides/rust-kernel.md")]
#[doc = include_str!("reference/operations.md")]
#[doc = include_str!("reference/options.md")]
mod manual {}

#[cfg(all(doctest, feature = "engines"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("guides/engine.md")]
#[doc = include_str!("guides/onnx-model.md")]
#[doc = include_str!("guides/pytorch.md")]
#[doc = include_str!("guides/triton.md")]
#[doc = include_str!("reference/onnx.md")]
mod engines {}
