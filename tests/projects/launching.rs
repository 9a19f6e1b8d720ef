//! Short ways to write the long argument lists of real kernels.

use crate::sources::Project;
use tensor_parity::prelude::*;

impl Project {
    pub fn launch(&self, file: &str, kernel: &str) -> CudaLaunch {
        self.with_options(CudaLaunch::file(self.folder().join(file), kernel))
    }

    /// Calls a host function from one of our files in `callers/`.
    pub fn call(&self, file: &str, function: &str) -> CudaLaunch {
        self.with_options(CudaLaunch::host(format!("tests/projects/callers/{file}"), function))
    }

    fn with_options(&self, launch: CudaLaunch) -> CudaLaunch {
        self.include_dirs().fold(launch, CudaLaunch::include_dir).flag(self.flags)
    }
}

pub trait Arguments {
    /// Sets a one-dimensional grid and block.
    fn over(self, blocks: usize, threads: usize) -> Self;
    fn inputs(self, names: &[&str]) -> Self;
    fn ints(self, values: &[usize]) -> Self;
    fn longs(self, values: &[usize]) -> Self;
    fn floats(self, values: &[f32]) -> Self;
    /// Passes a pointer to an array of `int` with these values.
    fn int_table(self, values: impl IntoIterator<Item = usize>) -> Self;
}

impl Arguments for CudaLaunch {
    fn over(self, blocks: usize, threads: usize) -> Self {
        self.grid([blocks, 1, 1]).block([threads, 1, 1])
    }

    fn inputs(self, names: &[&str]) -> Self {
        names.iter().copied().fold(self, Self::input)
    }

    fn ints(self, values: &[usize]) -> Self {
        values.iter().map(|&value| value as i32).fold(self, Self::scalar)
    }

    fn longs(self, values: &[usize]) -> Self {
        values.iter().copied().fold(self, Self::scalar)
    }

    fn floats(self, values: &[f32]) -> Self {
        values.iter().copied().fold(self, Self::scalar)
    }

    fn int_table(self, values: impl IntoIterator<Item = usize>) -> Self {
        let bytes = values.into_iter().flat_map(|value| (value as i32).to_ne_bytes());
        self.bytes(bytes.collect::<Vec<_>>())
    }
}

/// The numbers of rows and columns of the input `x`.
pub fn matrix(inputs: &Inputs) -> (usize, usize) {
    let columns = *inputs["x"].shape().last().unwrap();
    (inputs["x"].len() / columns, columns)
}

/// A divisor as ggml passes it for fast division: a multiplier, a shift, and the divisor itself.
pub fn divisor(value: usize) -> [u32; 3] {
    let power = value.next_power_of_two();
    [(((power - value) << 32) / value + 1) as u32, power.ilog2(), value as u32]
}
