//! Tries to build every kernel of another project from its unchanged file, and prints the reason
//! for each one that does not build.
//!
//! `cargo run --example survey_cuda -- emulator|nvrtc candle|ggml|vllm [PART OF A PATH]...`
//!
//! A template is built once, with the arguments that the project's list in `instances/` gives for
//! it.

mod sources;

use sources::{CANDLE, GGML, Project, VLLM};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use tensor_parity::Error;
use tensor_parity_kernels::run::Toolchain;
use tensor_parity_kernels::run::cuda::{Defined, Job, Launch, Source, emulator, nvrtc};

/// Files whose paths contain one of these are built only for AMD GPUs, and are skipped.
const FOR_AMD: [&str; 3] = ["rocm", "rdna", "cdna"];

type Build = fn(&Job, &Toolchain) -> Result<(), Error>;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [builder, name, parts @ ..] = &arguments[..] else {
        return Err("give `emulator` or `nvrtc`, and a project".into());
    };
    let build: Build = match &**builder {
        "emulator" => emulator::build,
        "nvrtc" => |job, toolchain| nvrtc::build(job, 0, "sm_90", toolchain).map(drop),
        _ => return Err(format!("`{builder}` is neither `emulator` nor `nvrtc`").into()),
    };
    let (project, instances) = match &**name {
        "candle" => (CANDLE, include_str!("instances/candle.txt")),
        "ggml" => (GGML, include_str!("instances/ggml.txt")),
        "vllm" => (VLLM, include_str!("instances/vllm.txt")),
        _ => return Err(format!("`{name}` is none of `candle`, `ggml` and `vllm`").into()),
    };
    let mut files = cuda_files(&project.folder())
        .map_err(|error| format!("{error}: run scripts/fetch-cuda-projects first"))?;
    files.retain(|file| !has_any(file, &FOR_AMD) && (parts.is_empty() || has_any(file, parts)));

    // Headers come last, for the kernels that only a generated file includes.
    files.sort_by_key(|file| (!is_source(file), file.clone()));

    let toolchain = tensor_parity::__suite::toolchain()?;
    let mut survey = Survey { build, instances, toolchain, seen: HashSet::new(), built: 0 };
    files.iter().for_each(|file| survey.file(file, &source(&project, file)));
    println!("{} of {} kernels build", survey.built, survey.seen.len());
    Ok(())
}

fn has_any(path: &Path, parts: &[impl AsRef<str>]) -> bool {
    parts.iter().any(|part| path.to_string_lossy().contains(part.as_ref()))
}

fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "cu")
}

fn is_header_with_kernels(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "h" || extension == "cuh")
        && std::fs::read_to_string(path).is_ok_and(|text| text.contains("__global__"))
}

fn cuda_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = vec![];
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(cuda_files(&path)?);
        } else if is_source(&path) || is_header_with_kernels(&path) {
            files.push(path);
        }
    }
    Ok(files)
}

fn source(project: &Project, file: &Path) -> Source {
    let mut source = Source::file(file);
    project.include_dirs().for_each(|folder| source.include_dir(&folder));
    project.defines.iter().for_each(|(name, value)| source.define(name, value));
    source
}

struct Survey {
    build: Build,
    instances: &'static str,
    toolchain: &'static Toolchain,
    /// The kernels tried so far. A kernel in a header is tried only from the first file that
    /// includes it.
    seen: HashSet<String>,
    built: usize,
}

impl Survey {
    fn file(&mut self, path: &Path, source: &Source) {
        let kernels = match emulator::kernels(source, self.toolchain) {
            Ok(kernels) => kernels,
            Err(error) => {
                // The file cannot be read, so each `__global__` in its text counts as a kernel that
                // does not build.
                let text = std::fs::read_to_string(path).unwrap_or_default();
                let places = text.match_indices("__global__");
                self.seen.extend(places.map(|(at, _)| format!("{}:{at}", path.display())));
                return println!("{} is not read\n{}", path.display(), reason(&error));
            }
        };
        let mut names = vec![];
        for kernel in kernels {
            let file = Path::new(&kernel.file).file_name().unwrap_or_default().display();
            let place = format!("{file}:{} {}", kernel.line, kernel.name);
            if self.seen.insert(place.clone()) {
                match self.instance(&place, &kernel) {
                    Some(name) => names.push(name),
                    None => println!("{place}<{}> has no instance", kernel.parameters.join(", ")),
                }
            }
        }
        self.build_all(path, source, &names);
    }

    fn instance(&self, place: &str, kernel: &Defined) -> Option<String> {
        if kernel.parameters.is_empty() {
            return Some(format!("{}{}", kernel.name, kernel.overload));
        }
        let arguments = |line: &'static str| line.strip_prefix(place)?.strip_prefix('<');
        Some(format!("{}<{}", kernel.name, self.instances.lines().find_map(arguments)?))
    }

    /// Builds a file's kernels together, which is much faster. If that fails, it bisects the list
    /// to find the kernels that do not build.
    fn build_all(&mut self, path: &Path, source: &Source, names: &[String]) {
        if names.is_empty() {
            return;
        }
        match ((self.build)(&job(source, names), self.toolchain), names) {
            (Ok(()), _) => self.built += names.len(),
            (Err(error), [name]) => println!("{} {name}\n{}", path.display(), reason(&error)),
            (Err(_), _) => {
                for half in names.chunks(names.len().div_ceil(2)) {
                    self.build_all(path, source, half);
                }
            }
        }
    }
}

fn job(source: &Source, kernels: &[String]) -> Job {
    let launch = |kernel: &String| Launch {
        source: 0,
        kernel: kernel.clone(),
        grid: [1; 3],
        block: [1; 3],
        shared_bytes: 0,
        arguments: vec![],
    };
    Job {
        sources: vec![source.clone()],
        is_generated: false,
        buffers: vec![],
        launches: kernels.iter().map(launch).collect(),
        results: vec![],
    }
}

/// The start of an error, indented.
fn reason(error: &Error) -> String {
    const LINES: usize = 6;
    let text = error.to_string();
    let lines = text.lines().filter(|line| !line.contains("could not build")).take(LINES);
    lines.map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n")
}
