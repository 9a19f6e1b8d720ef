//! The PyTorch backend. It writes the graph as a Python script, and runs that eagerly or through
//! `torch.compile`.

mod expression;
mod source;
pub(crate) mod switches;

use crate::script::{Script, quoted};
use tensor_parity::{Backend, Error, HostTensor, Request, Switch};

/// A backend that runs a graph with PyTorch, under PyTorch's default settings. Strided inputs reach
/// PyTorch as views.
///
/// It needs the Python package `torch`. Inductor on the CPU also needs a C++ compiler.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Torch {
    is_compiled: bool,
    device: &'static str,
}

impl Torch {
    /// PyTorch's eager mode on the CPU, which runs one operation at a time.
    pub fn eager() -> Self {
        Self { is_compiled: false, device: "cpu" }
    }

    /// Compiles the whole graph with `torch.compile` for the CPU, and never falls back to eager
    /// mode.
    ///
    /// If the outputs are wrong, the graph is compiled again without each of Inductor's main
    /// optimisations. The report names those without which the test passes.
    pub fn inductor() -> Self {
        Self { is_compiled: true, device: "cpu" }
    }

    /// Runs on the first GPU instead of the CPU.
    pub fn cuda(self) -> Self {
        Self { device: "cuda", ..self }
    }
}

impl Backend for Torch {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let layout = |(name, input): (&str, &HostTensor)| {
            format!("    ({}, {:?}, {}),\n", quoted(name), input.strides(), input.offset())
        };
        let generated = format!(
            "\nDEVICE = {}\nIS_COMPILED = {}\nSWITCHED_OFF = {:?}\n\
             # The name, strides and offset of each input.\nINPUTS = [\n{}]\n\n\n{}\n",
            quoted(self.device),
            if self.is_compiled { "True" } else { "False" },
            switches::off(request),
            request.inputs().iter().map(layout).collect::<String>(),
            source::function(request.program())?,
        );
        Script::new(include_str!("../scripts/on_torch.py"), &generated).run(request)
    }

    fn switches(&self) -> Vec<Switch> {
        if self.is_compiled { switches::all() } else { vec![] }
    }
}
