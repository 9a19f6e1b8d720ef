//! Builds a job's source into an emulator program.

use super::translate::translate;
use crate::run::Toolchain;
use crate::run::cache::{self, BuildInputs, CacheEntry};
use crate::run::cuda::source::{Target, headers};
use crate::run::cuda::{Job, SOURCES_DIGEST, signature};
use crate::run::toolchain::Compiler;
use crate::{Error, Result};
use std::ffi::OsStr;
use std::path::Path;
use std::sync::OnceLock;

macro_rules! files {
    ($folder:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!($folder, "/", $name)))),*]
    };
}

type Files = &'static [(&'static str, &'static str)];
const RUNNER: Files = files!("runner": "main.cpp", "block.h", "calls.h", "copies.h", "fault.h", "fiber.h",
    "instructions.h", "matrices.h", "memory.h", "numbers.h", "warp.h");
const FOR_ALL: Files = files!("include": "interface.h", "checks.h", "language.h", "generated.h");
const FOR_USERS: Files = files!("include": "library.h", "accesses.h", "casts.h", "cub.h", "floats.h", "groups.h",
    "halves.h", "integers.h", "pipeline.h", "quarters.h", "sort.h", "standard.h", "vectors.h", "votes.h", "wmma.h");

/// Where a build has our headers. They are in a folder `parity` there, so that they hide none of a user's.
pub(super) const HEADERS: &str = "parity-headers";

/// CUDA's headers, by the one of ours that has their contents.
const PROVIDED: [(&str, &str); 8] = [
    ("interface.h", headers::OF_THE_RUNTIME),
    ("interface.h", "cuda_fp16.h cuda_bf16.h math_constants.h assert.h cassert"),
    ("quarters.h", "cuda_fp8.h"),
    ("pipeline.h", "cuda_pipeline.h cuda_pipeline_primitives.h"),
    ("wmma.h", "mma.h"),
    ("groups.h", "cooperative_groups.h cooperative_groups/reduce.h cooperative_groups/scan.h"),
    (
        "standard.h",
        "cuda/functional cuda/std/functional cuda/std/limits cuda/std/type_traits cuda/std/utility",
    ),
    (
        "cub.h",
        "cub/cub.cuh cub/warp/warp_reduce.cuh cub/warp/warp_scan.cuh cub/block/block_reduce.cuh \
         cub/block/block_scan.cuh cub/block/block_load.cuh cub/block/block_store.cuh \
         cub/block/block_radix_sort.cuh",
    ),
];

/// What the emulator passes for: CUDA 13.0 on Hopper.
pub(super) const TARGET: Target = Target { version: (13, 0), architecture: 90, is_emulated: true };

/// The runner follows frame pointers to find the calls that a thread came by.
const FLAGS: &str = "-std=c++17 -O2 -w -fno-pie -fno-exceptions -fno-rtti -fno-strict-aliasing -ffp-contract=off \
                     -fno-omit-frame-pointer -fno-diagnostics-show-caret -fno-show-column";
/// The sanitizers' runtimes are never linked. Their instrumentation calls the runner's own checks.
/// The runner knows a shared array by its alignment, which a variable in the same section could share.
/// In a whole program, what no kernel reaches is not built.
const KERNEL_FLAGS: &str = "-g1 -fsanitize=thread -fno-math-errno -fno-threadsafe-statics \
                            -fno-stack-protector -U_FORTIFY_SOURCE -fdata-sections -fwhole-program";
/// Two calls of a barrier must stay two.
const USER_FLAGS: &str = "-fsanitize=alignment,float-cast-overflow -fno-optimize-sibling-calls -fno-tree-tail-merge \
                          -fno-crossjumping";

/// The program that runs the kernels of one of a job's sources.
pub(super) fn program(job: &Job, source: usize, toolchain: &Toolchain) -> Result<CacheEntry> {
    let (compiler, kernels, source) =
        (toolchain.cxx_compiler()?, job.kernels(source), &job.sources[source]);
    let runner_key = format!("{}\n{SOURCES_DIGEST}\n{}", compiler.identity, machine_flags());
    let key = format!("{runner_key}\n{}\n{kernels:?}\n{}", job.is_generated, source.key());
    cache::fetch(toolchain, &key, |folder| {
        // Its sanitizers do not instrument the copy of a struct, such as a `float4`.
        compiler.refuse_clang(folder, "with which the emulator would miss faults")?;
        write_headers(folder, job.is_generated)?;

        // The first build on a machine makes the runner too, which only the link has to wait for.
        let fetched = OnceLock::new();
        let fetch =
            || cache::fetch(toolchain, &runner_key, |folder| build_runner(&compiler, folder));
        let runner = || fetched.get_or_init(fetch).as_ref().map_err(Error::clone);
        let build =
            Build { compiler: &compiler, folder, runner: &runner, is_generated: job.is_generated };
        let reads = std::thread::scope(|scope| {
            scope.spawn(runner);
            source.build(&kernels, &TARGET, (folder, toolchain), |text, kernels| {
                build.run(text, kernels)
            })
        });
        let runner = runner()?;
        cache::keep_only_product(folder);
        Ok(reads?.and(runner.reads.clone()))
    })
}

fn build_runner(compiler: &Compiler<'_>, folder: &Path) -> Result<BuildInputs> {
    [FOR_ALL, RUNNER].iter().try_for_each(|files| write(folder, "", files))?;
    let flags = [FLAGS, machine_flags(), "-c"].into_iter().flat_map(str::split_whitespace);
    compiler.compile(folder, &flags.collect::<Vec<_>>(), "main.cpp", cache::PRODUCT)
}

fn write(folder: &Path, within: &str, files: Files) -> Result<()> {
    files.iter().try_for_each(|(name, text)| cache::write(folder, &format!("{within}{name}"), text))
}

fn write_headers(folder: &Path, is_generated: bool) -> Result<()> {
    let ours = format!("{HEADERS}/parity/");
    write(folder, &ours, FOR_ALL)?;
    if is_generated {
        return Ok(());
    }
    for (header, names) in PROVIDED {
        for name in names.split_whitespace() {
            cache::write(
                folder,
                &format!("{HEADERS}/{name}"),
                format!("#include <parity/{header}>\n"),
            )?;
        }
    }
    cache::write(folder, &format!("{ours}narrow_limits.h"), headers::NARROW_LIMITS)?;
    write(folder, &ours, FOR_USERS)
}

struct Build<'a> {
    compiler: &'a Compiler<'a>,
    folder: &'a Path,
    runner: &'a dyn Fn() -> Result<&'a CacheEntry>,
    is_generated: bool,
}

impl Build<'_> {
    /// Preprocesses, translates, compiles and links.
    fn run(&self, text: &str, kernels: &[&str]) -> Result<BuildInputs> {
        let Self { compiler, folder, .. } = *self;
        let checks = if self.is_generated { ["", ""] } else { [USER_FLAGS, CAST_FLAGS] };
        let lists = [FLAGS, machine_flags(), KERNEL_FLAGS].into_iter().chain(checks);
        let flags: Vec<&str> = lists.flat_map(str::split_whitespace).collect();

        cache::write(folder, "kernel.cpp", self.whole(text, kernels))?;
        let preprocess =
            [&flags[..], &["-E", "-fno-working-directory", "-isystem", HEADERS]].concat();
        let reads = compiler.compile(folder, &preprocess, "kernel.cpp", "kernel.ii")?;
        let preprocessed = std::fs::read(folder.join("kernel.ii")).map_err(Error::new)?;
        cache::write(folder, "kernel.ii", translate(&String::from_utf8_lossy(&preprocessed)))?;

        // The folder is about to move, and reports name files as the source does.
        let no_folder = format!("-fdebug-prefix-map={}=.", folder.display());
        let compile = flags.iter().copied().chain([&no_folder, "-c", "kernel.ii"]);
        compiler.make(folder, &compile.map(OsStr::new).collect::<Vec<_>>(), "kernel.o")?;
        compiler.make(
            folder,
            &["-no-pie".as_ref(), (self.runner)()?.path.as_os_str(), "kernel.o".as_ref()],
            cache::PRODUCT,
        )?;
        Ok(reads)
    }

    /// The kernels are named outside our namespace, where its functions would hide those of their name.
    fn whole(&self, text: &str, kernels: &[&str]) -> String {
        let define =
            |definition: &String| format!("#define {}\n", definition.replacen('=', " ", 1));
        let macros: String = TARGET.macros().iter().map(define).collect();
        let library = if self.is_generated { "generated.h" } else { "library.h" };
        let includes = ["interface.h", "checks.h", "language.h", library]
            .map(|name| format!("#include <parity/{name}>\n"))
            .concat();
        let entry = |kernel: &&str| format!("PARITY_ENTRY({}), ", signature::address(kernel));
        let entries: String = kernels.iter().map(entry).collect();
        format!(
            "{macros}{}{includes}{}{text}\n#line 1 \"{}\"\n{}\
             static const parity::Entry parity_entries[] = {{{entries}}};\n\
             __attribute__((used)) const parity::Entry *const parity::entries = parity_entries;\n",
            headers::VERSION,
            signature::HEADER,
            crate::run::cuda::source::LAUNCH,
            signature::definitions(text, kernels, "__attribute__((used))"),
        )
    }
}

/// The registers that `casts.h` works in.
const CAST_FLAGS: &str =
    if cfg!(target_arch = "x86_64") { "-ffixed-xmm14 -ffixed-xmm15" } else { "" };

/// Without the instruction, each `fmaf` would be a slow call.
fn machine_flags() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("fma") && is_x86_feature_detected!("avx2") {
        return "-mfma -mavx2";
    }
    ""
}
