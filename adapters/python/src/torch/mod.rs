//! The PyTorch backend. It writes the graph as a Python script, and runs that eagerly or through
//! `torch.compile`.

mod expression;
mod source;

use crate::script::{Script, quoted};
use tensor_parity::graph::Op;
use tensor_parity::{Backend, Error, HostTensor, Request, Switch};

/// How to switch off one of Inductor's optimisations.
enum InductorSetting {
    /// Add this entry to the `options` of `torch.compile`.
    Option(&'static str),
    /// Force Inductor to store the results of the matching operations, which prevents their fusion.
    /// None of its options does that on the CPU.
    Storing(fn(&Op) -> bool),
}

/// Inductor's optimisations that are switched off in turn to find the cause of a failure, each with
/// its name and its [`Switch::rank`], which orders the search. Those that change all generated code
/// are tried last.
const SWITCHES: [(&str, usize, InductorSetting); 7] = [
    ("pattern_matcher", 0, InductorSetting::Option(r#""pattern_matcher": False"#)),
    ("constant_folding", 0, InductorSetting::Option(r#""joint_graph_constant_folding": False"#)),
    ("layout_optimization", 0, InductorSetting::Option(r#""layout_optimization": False"#)),
    ("split_reductions", 0, InductorSetting::Option(r#""split_reductions": False"#)),
    ("fused_casts", 1, InductorSetting::Storing(|op| *op == Op::Cast)),
    ("vectorization", 2, InductorSetting::Option(r#""cpp.simdlen": 1"#)),
    ("fusion", 2, InductorSetting::Storing(|op| !matches!(op, Op::Scalar(_)))),
];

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
        let (mut options, mut storing) = (vec![], vec![]);
        for (.., off) in SWITCHES.iter().filter(|(name, ..)| request.is_off(name)) {
            match off {
                InductorSetting::Option(entry) => options.push(*entry),
                InductorSetting::Storing(is_stored) => storing.push(is_stored),
            }
        }
        let barrier = if storing.is_empty() { "" } else { include_str!("../scripts/barrier.py") };
        let is_stored = |op: &Op| storing.iter().any(|is_stored| is_stored(op));
        let generated = format!(
            "\nDEVICE = {}\nIS_COMPILED = {}\nOPTIONS = {{{}}}\n\
             # The name, strides and offset of each input.\nINPUTS = [\n{}]\n{barrier}\n\n{}\n",
            quoted(self.device),
            if self.is_compiled { "True" } else { "False" },
            options.join(", "),
            request.inputs().iter().map(layout).collect::<String>(),
            source::function(request.program(), &is_stored)?,
        );
        Script::new(include_str!("../scripts/on_torch.py"), &generated).run(request)
    }

    fn switches(&self) -> Vec<Switch> {
        let all = SWITCHES.iter().filter(|_| self.is_compiled);
        all.map(|&(name, rank, _)| Switch::new(name).rank(rank)).collect()
    }
}
