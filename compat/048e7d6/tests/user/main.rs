//! Everything that a user of 048e7d6 could rely on without a GPU.

mod adapters;
mod environment;
mod graphs;
mod judging;
mod kernels;
mod names;
mod options;
mod stored;
mod storing;
mod tensors;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use tensor_parity::prelude::*;

/// Fails to compile unless each type has the auto traits and those listed.
macro_rules! implements {
    ($($($type:ty),+ => [$($bound:path),*];)*) => {$(
        const _: () = {
            use std::panic::{RefUnwindSafe, UnwindSafe};
            const fn has<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static $(+ $bound)*>() {}
            $(has::<$type>();)+
        };
    )*};
}
use implements;

const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("stored").join(name)
}

fn given(g: &Graph, name: &str, values: &[f64]) -> Expr {
    g.input(name, HostTensor::from_f64(values.to_vec(), [values.len()], g.dtype()))
}

/// A kernel's result: a function of each element of the input `x`.
fn each(inputs: &Inputs, function: impl Fn(f64) -> f64) -> HostTensor {
    let x = &inputs["x"];
    HostTensor::from_f64(x.to_f64_vec().into_iter().map(function).collect(), x.shape(), x.dtype())
}

/// This test program in a process of its own, since the environment is read once in each.
struct Rerun {
    command: Command,
    folder: tempfile::TempDir,
}

impl Rerun {
    /// Runs the tests whose names have `filter` in them, the ignored ones too.
    fn of(filter: &str) -> Self {
        Self::with_arguments(&[filter, "--include-ignored"])
    }

    fn with_arguments(arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("PARITY_") && text != "PARITY_CACHE" {
                command.env_remove(name);
            }
        }
        command.args(arguments).env_remove("RUST_TEST_NOCAPTURE");
        command.env("PARITY_OUTPUT", folder.path()).env("RECORDS", folder.path());
        Self { command, folder }
    }

    fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// What it printed, if it ran some test and ended as expected.
    #[track_caller]
    fn ends(&mut self, should_pass: bool) -> String {
        let output = self.command.output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(!text.contains("running 0 tests"), "{:?} ran nothing", self.command);
        assert_eq!(output.status.success(), should_pass, "{:?}\n{text}", self.command);
        text
    }

    #[track_caller]
    fn passes(&mut self) -> String {
        self.ends(true)
    }

    #[track_caller]
    fn fails(&mut self) -> String {
        self.ends(false)
    }

    /// Where the failure of this test is saved.
    fn saved(&self, test: &str) -> PathBuf {
        self.folder.path().join("user-of-048e7d6/user").join(test.replace("::", "."))
    }

    /// What `record` saw last in this dtype.
    #[track_caller]
    fn recorded(&self, dtype: DType, input: &str) -> HostTensor {
        HostTensor::load_named(self.folder.path().join(dtype.to_string()), input).unwrap()
    }
}

/// A kernel that returns its inputs, and shows them to the `Rerun` that started it.
fn record(inputs: &Inputs) -> Vec<HostTensor> {
    let folder = PathBuf::from(std::env::var_os("RECORDS").expect("only a `Rerun` runs this"));
    HostTensor::save_named(folder.join(inputs["x"].dtype().to_string()), inputs.iter()).unwrap();
    inputs.iter().map(|(_, tensor)| tensor.clone()).collect()
}
