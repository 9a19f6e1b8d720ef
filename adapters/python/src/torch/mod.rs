//! PyTorch, eager and compiled.

mod source;

use crate::script::{Script, quoted};
use tensor_parity::{Backend, Error, HostTensor, Request};

/// Runs a graph with PyTorch, under its default settings. Strided inputs stay views.
///
/// It needs the Python package `torch`, and Inductor on the CPU a C++ compiler.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Torch {
    is_compiled: bool,
    device: &'static str,
}

impl Torch {
    /// One operation at a time.
    pub fn eager() -> Self {
        Self { is_compiled: false, device: "cpu" }
    }

    /// The whole graph through `torch.compile`. It never falls back to eager.
    pub fn inductor() -> Self {
        Self { is_compiled: true, device: "cpu" }
    }

    /// The same on the first GPU.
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
            "\nDEVICE = {}\nIS_COMPILED = {}\n\
             # The name, strides and offset of each input.\nINPUTS = [\n{}]\n\n\n{}\n",
            quoted(self.device),
            if self.is_compiled { "True" } else { "False" },
            request.inputs().iter().map(layout).collect::<String>(),
            source::function(request.program())?,
        );
        Script::new(include_str!("../scripts/on_torch.py"), &generated).run(request)
    }
}
