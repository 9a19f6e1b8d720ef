//! Tests [burn](https://burn.dev) and its kernel fusion with tensor-parity.
//!
//! [`Burn`] is a backend that runs a whole graph with burn's operations. To test a single operation
//! of your own, convert its tensors with [`to_burn`] and [`from_burn`].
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

/// A backend that runs a graph with burn, and computes its gradients with burn's autodiff. Strided
/// inputs reach burn as views.
///
/// If the outputs are wrong on a device that fuses, the graph is run again with the pass `fusion`
/// off, which makes each operation finish before the next is queued. The report says whether the
/// failure then goes away.
#[derive(Clone, Debug)]
pub struct Burn {
    device: Device,
}

impl Burn {
    /// burn's own CPU backend, Flex. burn does not fuse there.
    pub fn cpu() -> Self {
        Self::on(Device::flex())
    }

    /// CubeCL's kernels with fusion, on wgpu's default adapter. Their error budget is based on the
    /// accuracy that WGSL guarantees.
    pub fn wgpu() -> Self {
        Self::on(Device::wgpu(DeviceKind::DefaultDevice))
    }

    /// Runs on `device`, which may be any that your crate's burn features provide, such as CUDA or
    /// CubeCL's CPU runtime.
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
