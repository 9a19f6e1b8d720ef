//! What a backend is asked for, and what it may say besides its outputs.

use crate::Inputs;
use std::fmt::Display;

use std::time::Duration;
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::{HostTensor, Result};

/// One run that a [`Backend`](crate::Backend) is asked for.
pub struct Request<'a> {
    program: &'a Program,
    inputs: &'a Inputs,
    /// Whether this run is to be compared with an earlier one.
    pub(crate) is_rerun: bool,
    /// The names of the switches that are off.
    pub(crate) off: &'a [&'a str],
    pub(crate) notes: RunNotes,
}

/// What a backend says besides its outputs.
#[derive(Default)]
pub(crate) struct RunNotes {
    /// Such as the number of kernels, or the engine's version.
    pub remarks: Vec<String>,
    pub files: Vec<(String, Vec<u8>)>,
    /// Whether the outputs come from WGSL.
    pub ran_wgsl: bool,
    /// The nodes of each fused kernel.
    pub groups: Vec<Vec<usize>>,
    /// Other outputs that the same run might have given. They must pass too.
    pub rivals: Vec<Vec<HostTensor>>,
    /// Where a kernel read what it had changed in place, which is worth telling only if it fails.
    pub in_place: Option<Box<dyn Display + Send + Sync>>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(program: &'a Program, inputs: &'a Inputs, is_rerun: bool) -> Self {
        Self { program, inputs, is_rerun, off: &[], notes: RunNotes::default() }
    }

    /// The graph to run.
    pub fn program(&self) -> &'a Program {
        self.program
    }

    /// Its inputs. They are strided only in a test with `layouts`.
    pub fn inputs(&self) -> &'a Inputs {
        self.inputs
    }

    /// Whether this run is to do without one of the backend's [`switches`](crate::Backend::switches).
    pub fn is_off(&self, switch: &str) -> bool {
        self.off.contains(&switch)
    }

    /// How long an engine may take before it counts as hung: `PARITY_TIMEOUT`.
    pub fn timeout(&self) -> Duration {
        crate::host::env::timeout()
    }

    /// Runs an engine that lives in this process on a thread of its own, and gives up on it after
    /// [`timeout`](Self::timeout). The error for a hang or a panic calls it `engine`.
    pub fn watch<T: Send + 'static>(
        &self,
        engine: &str,
        work: impl FnOnce(&Program, &Inputs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (program, inputs) = (self.program.clone(), self.inputs.clone());
        crate::host::unwind::watched(engine, self.timeout(), move || work(&program, &inputs))
    }

    /// Adds a few words to the report, such as the engine's version.
    pub fn remark(&mut self, remark: impl Into<String>) {
        self.notes.remarks.push(remark.into());
    }

    /// Gives a file to save beside `inputs.safetensors` and `outputs.safetensors` if the test fails,
    /// such as generated source.
    pub fn attach(&mut self, name: &str, contents: impl Into<Vec<u8>>) {
        self.notes.files.push((name.to_owned(), contents.into()));
    }
}
