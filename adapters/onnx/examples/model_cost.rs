//! Measures the time and the peak memory that judging a real model takes, when built as a user's
//! `cargo test` would build it.
//!
//! The arguments are a folder that tests/models/export.py has filled, and optionally a faulty model
//! file for the engine to run instead.

use std::path::PathBuf;
use std::time::Instant;
use tensor_parity::prelude::*;
use tensor_parity_onnx::Model;
use tensor_parity_python::OnnxRuntime;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let folder = arguments.next().ok_or("usage: model_cost FOLDER [FAULTY.onnx]")?;
    let engine = arguments.fold(OnnxRuntime::cpu(), OnnxRuntime::model);
    let start = Instant::now();
    let case = Case::new(DType::F32, |g| {
        let model = Model::load(folder.join("model.onnx"))?;
        let file = folder.join("inputs.safetensors");
        let input = |name| Ok((name, g.input(name, HostTensor::load_named(&file, name)?)));
        model.import_with(g, &model.inputs().map(input).collect::<Result<Vec<_>, Error>>()?)
    });
    println!("{}", case.run(&engine, &rule!()));

    let seconds = start.elapsed().as_secs_f64();
    let sizes = std::fs::read_dir(&folder)?.map(|entry| entry?.metadata().map(|file| file.len()));
    let size = sizes.sum::<Result<u64, _>>()? as f64;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    let peak = 1024.0 * peak.ok_or("the system does not report peak memory")?.parse::<f64>()?;
    println!(
        "{seconds:.1} s, and {:.0} MB at most: {:.2} times the model's {:.0} MB",
        peak / 1e6,
        peak / size,
        size / 1e6
    );
    Ok(())
}
