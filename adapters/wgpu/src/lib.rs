//! Tests WGSL compute shaders with tensor-parity. A [`Shader`] runs as one of a test's `kernels`,
//! on any adapter that [wgpu](https://wgpu.rs) finds.
//!
//! ```
//! use tensor_parity::prelude::*;
//! use tensor_parity_wgpu::Shader;
//!
//! const SILU: &str = "
//!     @group(0) @binding(0) var<storage> x: array<f32>;
//!     @group(0) @binding(1) var<storage, read_write> y: array<f32>;
//!
//!     @compute @workgroup_size(64)
//!     fn main(@builtin(global_invocation_id) id: vec3u) {
//!         if id.x < arrayLength(&y) { y[id.x] = x[id.x] / (1 + exp(-x[id.x])); }
//!     }";
//!
//! #[parity_test(kernels(my_shader))]
//! fn silu(g: &Graph, #[dim(1..=1025)] n: usize) -> Expr {
//!     g.randn("x", [n]).silu()
//! }
//!
//! fn my_shader(inputs: &Inputs) -> Result<Vec<HostTensor>, Error> {
//!     let groups = inputs["x"].len().div_ceil(64);
//!     Shader::new(SILU, "main").workgroups([groups, 1, 1]).input("x").output(0).run(inputs)
//! }
//! ```

/// Returns early with a formatted error.
macro_rules! bail {
    ($($message:tt)*) => {
        return Err(tensor_parity::Error::new(format_args!($($message)*)))
    };
}

mod buffers;
mod gpu;
mod guards;
mod loops;
mod reflect;
mod run;
mod shader;

pub use shader::Shader;
