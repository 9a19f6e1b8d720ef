//! Times the emulator, with all its checks, on a 256 x 1024 x 1024 tiled matmul, and compares it
//! with a plain f64 loop.

mod timing;

use tensor_parity::prelude::*;
use tensor_parity_kernels::run::cuda::emulator::{self, Order};
use tensor_parity_kernels::run::cuda::{Argument, Buffer, Job, Launch};
use timing::median_ms;

const M: usize = 256;
const K: usize = 1024;
const N: usize = 1024;

fn main() -> Result<(), Error> {
    let case = Case::new(DType::F32, |g| g.randn("a", [M, K]).matmul(g.randn("b", [K, N])));
    let inputs = ["a", "b"].map(|name| Buffer::input(name.into(), &case.inputs()[name]));
    let sizes = [M, K, N].map(|size| Argument::Integer((size as i32).to_le_bytes().to_vec()));
    let arguments = (0..3).map(Argument::Buffer).chain(sizes).collect();
    let job = Job {
        sources: vec![include_str!("tiled.cu").into()],
        is_generated: false,
        buffers: inputs
            .into_iter()
            .chain([Buffer::output("c".into(), &[M, N], DType::F32)])
            .collect(),
        launches: vec![Launch {
            source: 0,
            kernel: "matmul".into(),
            grid: [N / 16, M / 16, 1],
            block: [16, 16, 1],
            shared_bytes: 0,
            arguments,
        }],
        results: vec![2],
    };
    let toolchain = tensor_parity::__suite::toolchain()?;
    let report = case.judge(&emulator::run(&job, Order::Forward, toolchain)?.results);
    assert!(report.passed(), "{report}");

    let [a, b] = ["a", "b"].map(|name| case.inputs()[name].to_f64_vec());
    let element = |at: usize| (0..K).map(|k| a[at / N * K + k] * b[k * N + at % N]).sum::<f64>();
    let plain = median_ms(|| (0..M * N).map(element).collect::<Vec<_>>());
    let emulated = median_ms(|| emulator::run(&job, Order::Forward, toolchain).map(drop));
    println!(
        "plain f64 loop {plain:.0} ms, emulator {emulated:.0} ms for each order of threads: {:.1} times",
        emulated / plain
    );
    Ok(())
}
