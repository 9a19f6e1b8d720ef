//! Builds a job's source into an emulator program.

use super::translate::translate;
use crate::cache::{self, Entry};
use crate::cuda::Job;
use crate::{Result, Toolchain};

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
const FOR_USERS: Files = files!("include": "interface.h", "language.h");

const FLAGS: &str = "-std=c++17 -O2 -w -fno-pie -fno-exceptions -fno-rtti -fno-strict-aliasing -ffp-contract=off -I.";
/// The sanitizers' runtimes are never linked. Their instrumentation calls the runner's own checks.
const KERNEL_FLAGS: &str = "-g1 -fsanitize=thread -fno-math-errno -fno-threadsafe-statics -fno-stack-protector -U_FORTIFY_SOURCE";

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
    let text = format!(
        "{includes}#line 1 \"kernel.cu\"\n{}\n#line 1 \"launch\"\nextern const parity::Entry parity::entries[] = {{\n{entries}}};\n",
        translate(&job.sources[source])
    );
    let key = format!("{runner_key}\n{KERNEL_FLAGS} {checks}\n{headers:?}\n{text}");
    cache::fetch(toolchain, &key, |folder| {
        let runner = cache::fetch(toolchain, &runner_key, |folder| {
            write(folder, INTERFACE).and(write(folder, RUNNER))?;
            compiler.run(
                folder,
                flags.split_whitespace().chain(["-c", "main.cpp", "-o", cache::PRODUCT]),
            )
        })?;
        write(folder, headers).and(cache::write(folder, "kernel.cpp", &text))?;
        let all_flags = [&flags, KERNEL_FLAGS, checks].into_iter().flat_map(str::split_whitespace);
        compiler.run(folder, all_flags.chain(["-c", "kernel.cpp"]))?;
        compiler.run(
            folder,
            [
                "-no-pie".as_ref(),
                runner.path.as_os_str(),
                "kernel.o".as_ref(),
                "-o".as_ref(),
                cache::PRODUCT.as_ref(),
            ],
        )?;
        _ = std::fs::remove_file(folder.join("kernel.o"));
        Ok(())
    })
}

/// Without the instruction, each `fmaf` would be a slow call.
fn machine_flags() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") && is_x86_feature_detected!("avx2") {
        return "-mfma -mavx2";
    }
    ""
}
