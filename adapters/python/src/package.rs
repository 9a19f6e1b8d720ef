//! Installs the Python package in `scripts/` for a Python process, and starts that process.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};
use tempfile::TempDir;
use tensor_parity::Error;
use tensor_parity::adapter::python;

macro_rules! files {
    ($($path:literal)*) => { &[$(($path, include_str!(concat!("scripts/", $path, ".py")))),*] };
}

/// The path of each module within the package, and its source.
pub(crate) const MODULES: &[(&str, &str)] = files! {
    "__init__" "autotuning" "call" "function" "hooks" "inductor" "labels" "saved_tensors" "sources" "state" "subjects"
    "torch_tensors" "worker"
    "emulated/__init__" "emulated/kernels" "emulated/library" "emulated/memory" "emulated/operators"
    "explain/__init__" "explain/capture" "explain/intercept" "explain/program" "explain/repeat" "explain/replay"
    "rules/__init__" "rules/arithmetic" "rules/attention" "rules/complex_numbers" "rules/ctc" "rules/functions"
    "rules/indexing" "rules/moves" "rules/norms" "rules/order" "rules/products" "rules/reductions"
    "rules/resize" "rules/table" "rules/windows"
    "tracing/__init__" "tracing/escapes" "tracing/functions" "tracing/graph" "tracing/lines"
    "tracing/memory" "tracing/recorder" "tracing/recording"
};

/// The package's name in Python.
const NAME: &str = "_tensor_parity";

/// The command that calls `main` of one of the package's modules. The folder has the package, and
/// must outlive the process.
pub(crate) fn command(module: &str) -> Result<(Command, TempDir), Error> {
    let folder = install(NAME).map_err(unwritable)?;
    // The package's folder replaces the current one on the module path, where a file could hide a
    // package of the same name.
    let start = format!(
        "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]\n\
         from {NAME}.{module} import main; main()"
    );
    let mut command = Command::new(python());
    // As in an activated environment, so that PyTorch finds its tools, such as `ninja`.
    if let Some(tools) = python().parent().filter(|folder| folder.is_absolute()) {
        prepend(&mut command, "PATH", tools)?;
    }
    command.args(["-u", "-c", &start]).arg(folder.path());
    Ok((command, folder))
}

/// Makes any Python that `command` starts fit for the emulator. The folder must outlive the process.
#[cfg(feature = "command")]
pub fn hook_python(command: &mut Command) -> Result<TempDir, Error> {
    // Under another name, since the program may run tests that have their own release of the package.
    let folder = install(&format!("{NAME}_hooks")).map_err(unwritable)?;
    let start = include_str!("scripts/emulated/sitecustomize.py");
    fs::write(folder.path().join("sitecustomize.py"), start).map_err(unwritable)?;
    prepend(command, "PYTHONPATH", folder.path()).map(|()| folder)
}

fn prepend(command: &mut Command, variable: &str, folder: &Path) -> Result<(), Error> {
    let inherited = env::var_os(variable).filter(|path| !path.is_empty());
    let folders = [folder.into()].into_iter().chain(inherited.iter().flat_map(env::split_paths));
    command.env(variable, env::join_paths(folders).map_err(Error::new)?);
    Ok(())
}

fn install(name: &str) -> io::Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for (module, source) in MODULES {
        let path = folder.path().join(format!("{name}/{module}.py"));
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, source)?;
    }
    Ok(folder)
}

pub(crate) fn cannot_start(error: io::Error) -> Error {
    let advice = "install Python 3, or name it in PARITY_PYTHON";
    Error::new(format!("cannot run `{}`: {error}; {advice}", python().display()))
}

pub(crate) fn unwritable(error: io::Error) -> Error {
    Error::new(format!("cannot write to a temporary folder: {error}"))
}
