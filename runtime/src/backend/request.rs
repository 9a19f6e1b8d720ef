//! The argument of a backend's methods: what to run, and a place for notes about the run.

use crate::Inputs;
use std::time::Duration;
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::{HostTensor, Result};

/// A request to a [`Backend`](crate::Backend) to run a graph once. It provides the graph and its
/// inputs, and collects remarks and files for the report.
pub struct Request<'a> {
    program: &'a Program,
    inputs: &'a Inputs,
    /// False for the backend's first run on a set of inputs. True when a check or the diagnosis of
    /// a failure runs it again.
    pub(crate) is_rerun: bool,
    /// The names of the backend's optimisations (its `Switch`es) that this run must not use.
    pub(crate) off: &'a [&'a str],
    pub(crate) configuration: usize,
    pub(crate) notes: RunNotes,
}

/// What a backend reports about a run, besides its outputs.
#[derive(Default)]
pub(crate) struct RunNotes {
    /// Short phrases for the report, such as the number of kernels or the engine's version.
    pub remarks: Vec<String>,
    /// The name and contents of each file to save if the test fails.
    pub files: Vec<(String, Vec<u8>)>,
    /// True if a WGSL shader computed the outputs.
    pub ran_wgsl: bool,
    /// For each kernel that a fused variant generated, the indices of the graph nodes that it
    /// computes.
    pub groups: Vec<Vec<usize>>,
    /// The outputs of an emulated CUDA kernel with its threads run in another order, if it uses
    /// atomics. They must be within tolerance too.
    pub other_orders: Vec<Vec<HostTensor>>,
    /// True if the emulator has shown that a second run would give the same bits, since there was no
    /// race and no atomic operation.
    pub is_repeatable: bool,
    /// Where an in-place kernel read an element that it had already overwritten. A correct kernel
    /// may do that, so it is reported only if the test fails.
    pub in_place: Option<String>,
    /// The operators that ran on the CPU in the place of a closed library's kernels.
    pub on_cpu: Vec<String>,
    /// True if a backend for a GPU has launched nothing on the emulated one.
    pub ran_no_kernel: bool,
    /// How many configurations the backend has for these inputs, if it has said so.
    pub configurations: usize,
    /// The values that inputs have after the run, by name.
    pub final_inputs: Vec<(String, HostTensor)>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(program: &'a Program, inputs: &'a Inputs, is_rerun: bool) -> Self {
        Self { program, inputs, is_rerun, off: &[], configuration: 0, notes: RunNotes::default() }
    }

    /// The same request, without the notes of its run.
    pub(crate) fn again(&self) -> Self {
        Self { notes: RunNotes::default(), ..*self }
    }

    /// The graph to run.
    pub fn program(&self) -> &'a Program {
        self.program
    }

    /// The graph's inputs. They are contiguous unless the test has the `layouts` option.
    pub fn inputs(&self) -> &'a Inputs {
        self.inputs
    }

    /// Returns true if this run must not use the named optimisation, which is one of the backend's
    /// [`switches`](crate::Backend::switches).
    pub fn is_off(&self, switch: &str) -> bool {
        self.off.contains(&switch)
    }

    /// Gives the values that an input has after the run. If the graph's importer has declared a change
    /// of it with [`expect_change`](crate::adapter::expect_change), they are judged like an output.
    pub fn set_final_input(&mut self, name: &str, values: HostTensor) {
        self.notes.final_inputs.push((name.to_owned(), values));
    }

    /// Says that the backend may run these inputs in any of `count` configurations, as an autotuner
    /// does. The test then judges each, and [`configuration`](Self::configuration) says which to use.
    pub fn set_configurations(&mut self, count: usize) {
        self.notes.configurations = count;
    }

    /// The number of the configuration to use, from 0.
    pub fn configuration(&self) -> usize {
        self.configuration
    }

    /// How long an engine may run before it counts as hung. The environment variable
    /// `PARITY_TIMEOUT` sets this.
    pub fn timeout(&self) -> Duration {
        crate::host::env::timeout()
    }

    /// Runs `work` on a new thread, and turns a panic or a hang into an error. Use it for an engine
    /// that runs in this process.
    ///
    /// `work` is given the graph and its inputs. If it takes longer than
    /// [`timeout`](Self::timeout), its thread is abandoned. `engine` is the name to use in the
    /// error message.
    pub fn watch<T: Send + 'static>(
        &self,
        engine: &str,
        work: impl FnOnce(&Program, &Inputs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (program, inputs) = (self.program.clone(), self.inputs.clone());
        crate::host::unwind::watched(engine, self.timeout(), move || work(&program, &inputs))
    }

    /// Adds a short phrase to the report, such as the engine's version.
    pub fn remark(&mut self, remark: impl Into<String>) {
        self.notes.remarks.push(remark.into());
    }

    /// Attaches a file, such as generated source. If the test fails, the file is saved beside
    /// `inputs.safetensors` and `outputs.safetensors`.
    pub fn attach(&mut self, name: &str, contents: impl Into<Vec<u8>>) {
        self.notes.files.push((name.to_owned(), contents.into()));
    }
}
