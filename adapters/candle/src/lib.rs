//! Tests [candle](https://github.com/huggingface/candle) with tensor-parity.
//!
//! [`Candle`] is a backend that runs a whole graph with candle's operations. To test a single
//! operation of your own, convert its tensors with [`to_candle`] and [`from_candle`].
//!
//! ```
//! use tensor_parity::prelude::*;
//! use tensor_parity_candle::{Candle, candle_core::Device, from_candle, to_candle};
//!
//! #[parity_test(backends(candle = Candle::cpu()), kernels(my_silu))]
//! fn silu(g: &Graph) -> Expr {
//!     g.randn("x", [8, 33]).silu()
//! }
//!
//! fn my_silu(inputs: &Inputs) -> Result<HostTensor, Box<dyn std::error::Error>> {
//!     let x = to_candle(&inputs["x"], &Device::Cpu)?;
//!     Ok(from_candle(&(&x / (x.neg()?.exp()? + 1.0)?)?)?)
//! }
//! ```

mod convert;
mod lower;
mod quantized;

pub use candle_core;
pub use convert::{from_candle, from_candle_as, to_candle};
pub use quantized::to_qtensor;

use candle_core::Device;
use tensor_parity::{Backend, Error, HostTensor, Request};

/// A backend that runs a graph with candle, using candle's fused softmax, sigmoid and norms, and
/// its quantised matmul.
///
/// Strided inputs reach candle as views, and are copied only for an operation that needs contiguous
/// input. The exception is a strided fp8 input, which is always copied.
#[derive(Clone, Copy, Debug)]
pub struct Candle {
    gpu: Option<usize>,
}

impl Candle {
    /// candle's CPU backend.
    pub fn cpu() -> Self {
        Self { gpu: None }
    }

    /// candle's CUDA backend, on the first GPU. This needs the feature `cuda`.
    #[cfg(any(feature = "cuda", doc))]
    pub fn cuda() -> Self {
        Self { gpu: Some(0) }
    }
}

impl Backend for Candle {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let gpu = self.gpu;
        request.remark(if gpu.is_some() { "candle on CUDA" } else { "candle on the CPU" });
        request.watch("candle", move |program, inputs| {
            let device = gpu.map_or(Ok(Device::Cpu), Device::new_cuda);
            let device =
                device.map_err(|error| Error::new(format!("candle has no GPU: {error}")))?;
            lower::run(program, inputs, &device)
        })
    }
}
