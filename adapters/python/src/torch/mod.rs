//! PyTorch, eager and compiled.

mod source;

use crate::script::{Script, quoted};
use tensor_parity::{Backend, Error, HostTensor, Request, Switch};

/// Inductor's switches, each with the options of `torch.compile` that turn it off, and its rank. Those that change
/// all generated code are tried last.
const SWITCHES: [(&str, &str, usize); 7] = [
    ("drop_casts", r#""emulate_precision_casts": True"#, 0),
    ("pattern_matcher", r#""pattern_matcher": False"#, 0),
    ("constant_folding", r#""joint_graph_constant_folding": False"#, 0),
    ("layout_optimization", r#""layout_optimization": False"#, 0),
    ("split_reductions", r#""split_reductions": False"#, 0),
    ("vectorization", r#""cpp.simdlen": 1"#, 1),
    ("fusion", r#""max_fusion_size": 1, "epilogue_fusion": False"#, 1),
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
        let off = SWITCHES.iter().filter(|(name, ..)| request.is_off(name));
        let options: Vec<&str> = off.map(|&(_, options, _)| options).collect();
        let generated = format!(
            "\nDEVICE = {}\nIS_COMPILED = {}\nOPTIONS = {{{}}}\n\
             # The name, strides and offset of each input.\nINPUTS = [\n{}]\n\n\n{}\n",
            quoted(self.device),
            if self.is_compiled { "True" } else { "False" },
            options.join(", "),
            request.inputs().iter().map(layout).collect::<String>(),
            source::function(request.program())?,
        );
        Script::new(include_str!("../scripts/on_torch.py"), &generated).run(request)
    }

    fn switches(&self) -> Vec<Switch> {
        let all = SWITCHES.iter().filter(|_| self.is_compiled);
        all.map(|&(name, _, rank)| Switch::new(name).rank(rank)).collect()
    }
}
