//! Times the fused variants on the benchmark workloads, and checks each result's verdict.
//!
//! `cargo bench --bench workloads -- [--tsv] [--all] [--gpu] [NAME..]`
//!
//! With the feature `engines`, a name may be a folder that adapters/onnx/tests/models/export.py has
//! written.

mod graphs;
#[path = "../timing.rs"]
mod timing;

use graphs::Workload;
use std::path::Path;
use tensor_parity::prelude::*;
use tensor_parity_kernels::compile::{self, CompiledPlan, Passes};
use tensor_parity_kernels::run::{Toolchain, cpu};
use timing::median_ms;

/// The median time of a plan in milliseconds, and its outputs.
type Timed = Result<(f64, Vec<HostTensor>), Error>;

type Timer = fn(&CompiledPlan, &[HostTensor], &Toolchain) -> Timed;

fn main() -> Result<(), Error> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    let is_wanted =
        |name: &str| has(name) || arguments.iter().all(|argument| argument.starts_with("--"));
    let print = |name: &str, ms: f64, rate: String| match has("--tsv") {
        true => println!("{name}\t{ms:.4}"),
        false => println!("{name:18} {ms:9.4} ms  {rate}"),
    };
    if has("--tsv") {
        println!("workload\tmedian_ms");
    }

    let toolchain = tensor_parity::__suite::toolchain()?;
    let (time, more): (Timer, _) =
        if has("--gpu") { (on_gpu, graphs::LARGE) } else { (on_cpu, graphs::CPU_MATMULS) };
    let workloads = (graphs::STANDARD.iter().chain(graphs::LAYERS))
        .chain(more.iter().filter(|workload| has("--all") || has(workload.name)))
        .chain(graphs::SMALL.iter().filter(|workload| has(workload.name)));
    let cases = workloads
        .filter(|workload| is_wanted(workload.name))
        .map(|&Workload { name, dtype, graph, flops }| (name, Case::new(dtype, graph), flops));
    let folders = arguments.iter().filter(|name| Path::new(name).join("model.onnx").is_file());
    for (name, case, flops) in
        cases.chain(folders.map(|name| (&**name, model(name.as_ref()), None)))
    {
        let inputs: Vec<HostTensor> =
            case.inputs().iter().map(|(_, input)| input.clone()).collect();
        let (ms, outputs) =
            time(&compile::plan(case.program(), Passes::default())?, &inputs, toolchain)?;
        let report = case.judge(&outputs);
        assert!(report.passed(), "{name}: {report}");
        let bytes: usize =
            inputs.iter().chain(&outputs).map(|tensor| tensor.len() * tensor.dtype().size()).sum();
        print(
            name,
            ms,
            flops.map_or(format!("{:.0} GB/s", bytes as f64 / ms / 1e6), |flops| {
                format!("{:.0} GFLOP/s", flops / ms / 1e6)
            }),
        );
    }

    if is_wanted("assert_close_16M") {
        let case = Case::new(DType::F32, |g| g.randn("x", [1 << 24]));
        let (a, b) =
            (&case.inputs()["x"], HostTensor::from_vec(case.inputs()["x"].to_f32_vec(), [1 << 24]));
        print(
            "assert_close_16M",
            median_ms(|| assert_parity!(a, b, rtol = 1.3e-6, atol = 1e-5)),
            String::new(),
        );
    }
    Ok(())
}

#[cfg(feature = "engines")]
fn model(folder: &Path) -> Case {
    Case::new(DType::F32, |g| {
        let model = tensor_parity_onnx::Model::load(folder.join("model.onnx"))?;
        let input = |name| {
            let values = HostTensor::load_named(folder.join("inputs.safetensors"), name)?;
            Ok((name, g.input(name, values)))
        };
        model.import_with(g, &model.inputs().map(input).collect::<Result<Vec<_>, Error>>()?)
    })
}

#[cfg(not(feature = "engines"))]
fn model(_: &Path) -> Case {
    panic!("a model needs --features engines")
}

/// Times a plan on the CPU. Each run allocates its outputs and packs its operands again, as it does
/// in a test.
fn on_cpu(plan: &CompiledPlan, inputs: &[HostTensor], toolchain: &Toolchain) -> Timed {
    let executable = cpu::Executable::new(plan, toolchain)?;
    Ok((median_ms(|| executable.run(inputs)), executable.run(inputs)?))
}

/// Times a plan on the GPU. Each run launches all kernels and waits for them, with the buffers
/// already on the device.
#[cfg(feature = "cuda")]
fn on_gpu(plan: &CompiledPlan, inputs: &[HostTensor], toolchain: &Toolchain) -> Timed {
    use tensor_parity_kernels::run::cuda::{self, device::device};
    let job = cuda::job(plan, inputs, device()?.has_tensor_cores())?;
    let mut loaded = device()?.load(&job, toolchain)?;
    loaded.launch()?;
    Ok((median_ms(|| loaded.launch()), loaded.results()?))
}

#[cfg(not(feature = "cuda"))]
fn on_gpu(_: &CompiledPlan, _: &[HostTensor], _: &Toolchain) -> Timed {
    Err(Error::new("--gpu needs --features cuda"))
}
