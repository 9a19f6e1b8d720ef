//! Builds a job's source into an emulator program.

use super::translate::translate;
use crate::run::Toolchain;
use crate::run::cache::{self, Entry};
use crate::run::cuda::Job;
use crate::{Error, Result};

macro_rules! files {
    ($folder:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!($folder, "/", $name)))),*]
    };
}

type Files = &'static [(&'static str, &'static str)];
const INTERFACE: Files = files!("include": "interface.h");
const RUNNER: Files =
    files!("runner": "main.cpp", "fault.h", "memory.h", "fiber.h", "block.h", "matrices.h");
const FOR_GENERATED: Files = files!("include": "interface.h", "language.h", "instructions.h");
const FOR_USERS: Files = files!("include": "interface.h", "language.h", "library.h", "halves.h");
/// Headers whose contents are in those above.
const PROVIDED: &str = "cuda.h cuda_runtime.h cuda_runtime_api.h cuda_fp16.h cuda_bf16.h math_constants.h \
                        device_launch_parameters.h assert.h cassert";
/// Headers that only a GPU can serve, with what a refusal calls them.
const REFUSED: &[(&str, &str)] = &[
    ("mma.h", "tensor cores"),
    ("cooperative_groups.h", "cooperative groups"),
    ("cuda_pipeline.h", "asynchronous copies"),
    ("cuda_fp8.h", "8-bit floats"),
];
const REFUSAL: &str = "the emulator cannot run";

const FLAGS: &str = "-c -std=c++17 -O2 -w -fno-pie -fno-exceptions -fno-rtti -fno-strict-aliasing -ffp-contract=off -I.";
/// The sanitizers' runtimes are never linked. Their instrumentation calls the runner's own checks.
/// The runner knows a shared array by its alignment, which a variable in the same section could share.
const KERNEL_FLAGS: &str = "-g1 -fsanitize=thread -fno-math-errno -fno-threadsafe-statics \
                            -fno-stack-protector -U_FORTIFY_SOURCE -fdata-sections";

/// The program that runs the kernels of one of a job's sources.
pub(super) fn program(job: &Job, source: usize, toolchain: &Toolchain) -> Result<Entry> {
    let compiler = toolchain.cxx_compiler()?;
    let flags = format!("{FLAGS} {}", machine_flags());
    let write = |folder: &_, files: Files| {
        files.iter().try_for_each(|(name, text)| cache::write(folder, name, text))
    };
    let runner_key = format!("{}\n{flags}\n{INTERFACE:?}\n{RUNNER:?}", compiler.identity);

    let (headers, checks) =
        if job.is_generated { (FOR_GENERATED, "") } else { (FOR_USERS, "-fsanitize=alignment") };
    let includes: String =
        headers.iter().map(|(name, _)| format!("#include \"{name}\"\n")).collect();
    let entries: String =
        job.kernels(source).iter().map(|kernel| format!("    PARITY_ENTRY({kernel}),\n")).collect();
    let no_ptx = if job.is_generated { "" } else { "#pragma GCC poison asm __asm __asm__\n" };
    // The kernels are named outside our namespace, where its functions would hide those of their name.
    let text = format!(
        "{includes}{no_ptx}#line 1 \"kernel.cu\"\n{}\n#line 1 \"launch\"\n\
         static const parity::Entry parity_entries[] = {{\n{entries}}};\n\
         const parity::Entry *const parity::entries = parity_entries;\n",
        translate(&job.sources[source])
    );
    let key = format!(
        "{runner_key}\n{KERNEL_FLAGS} {checks}\n{headers:?}\n{PROVIDED}\n{REFUSED:?}\n{text}"
    );
    cache::fetch(toolchain, &key, |folder| {
        let runner = cache::fetch(toolchain, &runner_key, |folder| {
            write(folder, INTERFACE).and(write(folder, RUNNER))?;
            compiler.compile(folder, &flags, "main.cpp", cache::PRODUCT)
        })?;
        write(folder, headers).and(cache::write(folder, "kernel.cpp", &text))?;
        PROVIDED.split_whitespace().try_for_each(|name| cache::write(folder, name, ""))?;
        for (name, feature) in REFUSED {
            cache::write(folder, name, format!("#error {REFUSAL} {feature}\n"))?;
        }
        let all_flags = format!("{flags} {KERNEL_FLAGS} {checks} -Wfatal-errors");
        let reads =
            compiler.compile(folder, &all_flags, "kernel.cpp", "kernel.o").map_err(refusal)?;
        let objects = ["-no-pie".as_ref(), runner.path.as_os_str(), "kernel.o".as_ref()];
        compiler.make(folder, &objects, cache::PRODUCT)?;
        _ = std::fs::remove_file(folder.join("kernel.o"));
        Ok(reads.and(runner.reads))
    })
}

/// A failed build's error, in plain words if the source needs what only a GPU has.
fn refusal(error: Error) -> Error {
    let message = error.to_string();
    let header = REFUSED
        .iter()
        .map(|refused| refused.1)
        .find(|feature| message.contains(&format!("{REFUSAL} {feature}")));
    let Some(feature) = header.or(message.contains("poisoned").then_some("inline PTX")) else {
        return error;
    };
    let line = message
        .split("kernel.cu:")
        .nth(1)
        .and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
    Error::new(format_args!(
        "{REFUSAL} {feature} (line {} of the source): test this kernel on a GPU, or give it a plain path \
         under `#ifdef PARITY_EMULATOR`",
        line.unwrap_or("?")
    ))
}

/// Without the instruction, each `fmaf` would be a slow call.
fn machine_flags() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") && is_x86_feature_detected!("avx2") {
        return "-mfma -mavx2";
    }
    ""
}
