//! Tests a CubeCL `#[cube]` kernel for SiLU, and burn's own SiLU for comparison.

use cubecl::prelude::*;
use tensor_parity::{DType, Expr, Graph, HostTensor, Inputs, parity_test};

#[cube(launch)]
fn cube_silu(x: &[f32], y: &mut [f32]) {
    if ABSOLUTE_POS < y.len() {
        y[ABSOLUTE_POS] = x[ABSOLUTE_POS] / (1.0 + (-x[ABSOLUTE_POS]).exp());
    }
}

#[parity_test(wgsl, variants(), kernels(mine), backends(burn = tensor_parity_burn::Burn::wgpu()))]
fn silu(g: &Graph, #[dim(1..=130)] n: usize) -> Expr {
    g.randn("x", [n]).silu()
}

fn mine(inputs: &Inputs) -> HostTensor {
    let (client, n) = (cubecl::Device::default().client(), inputs["x"].len());
    let [x, y] =
        [inputs.slice("x"), &inputs.output(0)].map(|x| client.create_from_slice(f32::as_bytes(x)));
    // SAFETY: both buffers hold `n` floats.
    let [x_arg, y_arg] =
        [x, y.clone()].map(|handle| unsafe { BufferArg::from_raw_parts(handle, n) });
    let groups = CubeCount::new_1d(n.div_ceil(64) as u32);
    cube_silu::launch(&client, groups, CubeDim::new_1d(64), x_arg, y_arg);
    HostTensor::from_f32(f32::from_bytes(&client.read_one(y).unwrap()).to_vec(), [n], DType::F32)
}

fn main() {
    println!("Run it with: cargo test -p tensor-parity-burn --example cube_kernel");
}
