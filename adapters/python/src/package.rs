//! Installs the Python package in `scripts/` for a Python process, and starts that process.

use std::process::Command;
use std::{fs, io};
use tempfile::TempDir;
use tensor_parity::Error;
use tensor_parity::adapter::python;

macro_rules! files {
    ($($path:literal)*) => { &[$(($path, include_str!(concat!("scripts/", $path, ".py")))),*] };
}

/// The path of each module within the package, and its source.
pub(crate) const MODULES: &[(&str, &str)] = files! {
    "__init__" "call" "function" "inductor" "labels" "saved_tensors" "sources" "state" "subjects"
    "torch_tensors" "worker"
    "explain/__init__" "explain/capture" "explain/intercept" "explain/repeat" "explain/replay"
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
    let folder = install().map_err(unwritable)?;
    // The package's folder replaces the current one on the module path, where a file could hide a
    // package of the same name.
    let start = format!(
        "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]\n\
         from {NAME}.{module} import main; main()"
    );
    let mut command = Command::new(python());
    command.args(["-u", "-c", &start]).arg(folder.path());
    Ok((command, folder))
}

fn install() -> io::Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for (module, source) in MODULES {
        let path = folder.path().join(format!("{NAME}/{module}.py"));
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
