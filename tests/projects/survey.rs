//! Compiles each unchanged file of another project with nvcc, and counts the kernels that the
//! emulator loads with every instruction known. A template counts once for each instance that the
//! project's own host code makes of it.
//!
//! `cargo run --example survey_cuda -- PROJECT [PART OF A PATH]...`

mod sources;

use sources::{PROJECTS, Project};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use tensor_parity_kernels::run::cuda::{Job, Source, emulator};

/// Files whose paths contain one of these are built only for AMD GPUs, and are skipped.
const FOR_AMD: [&str; 3] = ["rocm", "rdna", "cdna"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let named = |name: &String| PROJECTS.iter().find(|(known, _)| known == name);
    let Some((_, project)) = arguments.first().and_then(named) else {
        return Err(format!("name one of {:?}", PROJECTS.map(|(name, _)| name)).into());
    };
    let parts = &arguments[1..];
    let mut files = cuda_files(&project.folder())
        .map_err(|error| format!("{error}: run scripts/fetch-cuda-projects first"))?;
    files.retain(|file| !has_any(file, &FOR_AMD) && (parts.is_empty() || has_any(file, parts)));
    files.sort();

    let toolchain = tensor_parity::__suite::toolchain()?;
    let (mut loaded, mut all, mut unbuilt) = (0, 0, 0);
    for file in &files {
        let kernels = match emulator::inspect(&job(project, file), 0, toolchain) {
            Ok(kernels) => kernels,
            Err(error) => {
                unbuilt += 1;
                let reason = Vec::from_iter(error.to_string().lines().take(3).map(String::from));
                println!("{} does not build\n    {}", file.display(), reason.join("\n    "));
                continue;
            }
        };
        let known = kernels.iter().filter(|(_, lacking)| lacking.is_empty()).count();
        (loaded, all) = (loaded + known, all + kernels.len());
        println!("{}: {known} of {}", file.display(), kernels.len());
        let reasons = kernels.iter().flat_map(|(_, lacking)| lacking);
        let by_instruction =
            BTreeMap::from_iter(reasons.map(|reason| (reason.split(" (line").next(), reason)));
        by_instruction.values().for_each(|reason| println!("    {reason}"));
    }
    println!("{loaded} of {all} kernels load, and {unbuilt} of {} files do not build", files.len());
    Ok(())
}

fn has_any(path: &Path, parts: &[impl AsRef<str>]) -> bool {
    parts.iter().any(|part| path.to_string_lossy().contains(part.as_ref()))
}

fn cuda_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = vec![];
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(cuda_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "cu") {
            files.push(path);
        }
    }
    Ok(files)
}

fn job(project: &Project, file: &Path) -> Job {
    let mut source = Source::file(file);
    project.include_dirs().for_each(|folder| source.include_dir(&folder));
    source.flag(project.flags);
    Job {
        sources: vec![source],
        is_generated: false,
        buffers: vec![],
        launches: vec![],
        results: vec![],
    }
}
