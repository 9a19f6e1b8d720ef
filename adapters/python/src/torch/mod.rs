//! PyTorch, eager and compiled.

mod expression;
mod source;

use crate::script::{Script, quoted};
use tensor_parity::graph::Op;
use tensor_parity::{Backend, Error, HostTensor, Request, Switch};

/// How one of Inductor's optimisations is switched off.
enum InductorSetting {
    /// By this entry in the options of `torch.compile`.
    Option(&'static str),
    /// By having it store the results of these operations. None of its options does that on the CPU.
    Storing(fn(&Op) -> bool),
}

/// Each with its rank. Those that change all generated code are tried last.
const SWITCHES: [(&str, usize, InductorSetting); 7] = [
    ("pattern_matcher", 0, InductorSetting::Option(r#""pattern_matcher": False"#)),
    ("constant_folding", 0, InductorSetting::Option(r#""joint_graph_constant_folding": False"#)),
    ("layout_optimization", 0, InductorSetting::Option(r#""layout_optimization": False"#)),
    ("split_reductions", 0, InductorSetting::Option(r#""split_reductions": False"#)),
    ("fused_casts", 1, InductorSetting::Storing(|op| *op == Op::Cast)),
    ("vectorization", 2, InductorSetting::Option(r#""cpp.simdlen": 1"#)),
    ("fusion", 2, InductorSetting::Storing(|op| !matches!(op, Op::Scalar(_)))),
];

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
    ///
    /// If its outputs are wrong, it is compiled again without each of its main optimisations, and the report
    /// names those that the failure needs.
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
