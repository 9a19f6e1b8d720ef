//! Puts [burn](https://burn.dev) and its fusion under tensor-parity's verdict.
//!
//! [`Burn`] runs a whole graph with burn's operations. [`to_burn`] and [`from_burn`] convert tensors, for testing one
//! operation of your own.
//!
//! ```
//! use tensor_parity::prelude::*;
//! use tensor_parity_burn::burn::tensor::{Device, Tensor};
//! use tensor_parity_burn::{Burn, from_burn, to_burn};
//!
//! #[parity_test(backends(burn = Burn::wgpu()), kernels(my_silu))]
//! fn silu(g: &Graph) -> Expr {
//!     g.randn("x", [8, 33]).silu()
//! }
//!
//! fn my_silu(inputs: &Inputs) -> Result<HostTensor, Error> {
//!     let x: Tensor<2> = to_burn(&inputs["x"], &Device::flex())?;
//!     from_burn(x.clone() / (x.neg().exp() + 1.0))
//! }
//! ```

/// Returns early with a formatted error.
macro_rules! bail {
    ($($message:tt)*) => {
        return Err(tensor_parity::Error::new(format_args!($($message)*)))
    };
}

mod convert;
mod evaluate;
mod layers;
mod lower;
mod value;
mod wgpu_adapter;

pub use burn;
pub use convert::{from_burn, to_burn};

use burn::tensor::{Device, DeviceKind};
use tensor_parity::{Backend, Error, HostTensor, Request, Switch, adapter};

const FUSION: &str = "fusion";

/// Runs a graph with burn, and its gradients with burn's autodiff. Strided inputs stay views.
///
/// On a device that fuses, a failure's report says whether it goes away without the pass `fusion`: when each of the
/// graph's operations has to finish before the next is queued.
#[derive(Clone, Debug)]
pub struct Burn {
    device: Device,
}

impl Burn {
    /// burn's own CPU backend, Flex. burn does not fuse there.
    pub fn cpu() -> Self {
        Self::on(Device::flex())
    }

    /// CubeCL's kernels with fusion, on wgpu's default adapter. They are judged by WGSL's bounds.
    pub fn wgpu() -> Self {
        Self::on(Device::wgpu(DeviceKind::DefaultDevice))
    }

    /// Any device that your own features of burn provide, such as CUDA or CubeCL's CPU runtime.
    pub fn on(device: Device) -> Self {
        Self { device: device.without_autodiff() }
    }
}

impl Backend for Burn {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let (device, fuses) = (self.device.clone(), !request.is_off(FUSION));
        request.remark(if device == Device::flex() { "burn on the CPU" } else { "burn" });
        wgpu_adapter::name(&device)?.inspect(|name| adapter::ran_wgsl(name));
        request.watch("burn", move |program, inputs| evaluate::run(program, inputs, &device, fuses))
    }

    fn switches(&self) -> Vec<Switch> {
        Vec::from_iter((self.device != Device::flex()).then(|| Switch::new(FUSION)))
    }
}
