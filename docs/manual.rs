//! The manual's examples, which are compiled as doctests.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("cheat-sheet.md")]
#[doc = include_str!("cuda-projects.md")]
#[doc = include_str!("layers.md")]
#[doc = include_str!("options.md")]
#[doc = include_str!("own-kernels.md")]
#[doc = include_str!("quantised.md")]
#[doc = include_str!("tolerances.md")]
mod manual {}

#[cfg(all(doctest, feature = "engines"))]
#[doc = include_str!("engines.md")]
#[doc = include_str!("models.md")]
#[doc = include_str!("onnx.md")]
mod engines {}
