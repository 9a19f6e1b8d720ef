//! Lists the faults that a kernel for a given graph could have, and describes them for the report.

use crate::DType;
use crate::report::number::{operation, short, value};
use std::collections::{BTreeMap, BTreeSet};
use tensor_parity_kernels::Result;
use tensor_parity_kernels::faults::FaultInjector;
use tensor_parity_kernels::graph::{Node, Program};
use tensor_parity_kernels::ops::fault::{Fault, FaultSite, SummationOrder, TermRange};
use tensor_parity_kernels::ops::{Binary, Op, Unary, is_arithmetic};

/// A tensor with a value below this is taken to be an additive attention mask.
const MASKED: f64 = -1000.0;

/// A fault that the kernel may have, and the nodes at which to inject it.
#[derive(Clone)]
pub(super) struct Suspect {
    /// The fault to inject. A wrong scale or epsilon starts at the value that leaves the graph
    /// unchanged, and is later fitted to the kernel's output.
    pub fault: Fault,
    pub sites: Vec<usize>,
}

/// The faults that could make the node `output` wrong, with the likeliest and cheapest to simulate
/// first.
pub(super) fn all(
    program: &Program,
    rerun: &FaultInjector<'_>,
    output: usize,
) -> Result<Vec<Suspect>> {
    let known = KnownFaults::of(program);
    let mut masks = vec![];
    for id in known.sites(Fault::MASK_EDGES[0]) {
        let values = rerun.faultless(id)?;
        if values.dtype() == DType::Bool || values.to_f64_vec().iter().any(|&x| x < MASKED) {
            masks.push(id);
        }
    }
    // Each fault is injected at all nodes that can have it together, and most also at each such
    // node alone. Faults in rounding usually affect a whole kernel, so of those only rounding to
    // tf32 and a sequential 16-bit accumulator are tried alone.
    let (mut together, mut alone) = (vec![], vec![]);
    let suspects = [known.formulas(output, &masks), known.constants(), known.sums()].concat();
    for Suspect { fault, sites } in suspects {
        let is_sequential = matches!(fault, Fault::NarrowSums(_, SummationOrder::Lanes(1), false));
        let is_local = !fault.changes_rounding() || fault == Fault::Tf32(false) || is_sequential;
        if sites.len() > 1 && is_local {
            alone.extend(sites.iter().map(|&site| Suspect { fault, sites: vec![site] }));
        }
        together.extend((!sites.is_empty()).then_some(Suspect { fault, sites }));
    }
    // Any one node may have a wrong scale, but it is pointless to scale all of them at once.
    let scaled = BTreeSet::from_iter(known.sites(Fault::Scale(1.0)).into_iter().chain([output]));
    let scaled = scaled.iter().map(|&site| Suspect { fault: Fault::Scale(1.0), sites: vec![site] });
    let is_in_sums = |suspect: &Suspect| {
        matches!(suspect.fault, Fault::Dropped(_) | Fault::Masked(_) | Fault::NarrowSums(..))
    };
    let (late, early): (Vec<_>, Vec<_>) = alone.into_iter().partition(is_in_sums);
    Ok(together.into_iter().chain(early).chain(scaled).chain(late).collect())
}

/// The faults that each node of a graph can have.
struct KnownFaults<'a> {
    program: &'a Program,
    by_node: Vec<Vec<Fault>>,
}

impl<'a> KnownFaults<'a> {
    fn of(program: &'a Program) -> Self {
        let by_node = program.nodes().iter().map(|node| FaultSite { program, node }.faults());
        Self { program, by_node: by_node.collect() }
    }

    /// The nodes that can have this fault.
    fn sites(&self, fault: Fault) -> Vec<usize> {
        (0..self.by_node.len()).filter(|&id| self.by_node[id].contains(&fault)).collect()
    }

    fn everywhere(&self, fault: Fault) -> Suspect {
        Suspect { fault, sites: self.sites(fault) }
    }

    /// The faults in which a kernel uses one formula in place of another, such as the other GELU.
    /// `masks` are the nodes that hold attention masks.
    fn formulas(&self, output: usize, masks: &[usize]) -> Vec<Suspect> {
        use Fault::*;
        let nodes = self.program.nodes();
        let first =
            [OtherGelu, OtherDivisor, RmsNormDivisor, OtherNorm, MisplacedEpsilon, Unshifted];
        let second = [NarrowSquares, OtherHalf, SwappedOperands];
        let mut suspects =
            Vec::from_iter(first.into_iter().chain(second).map(|x| self.everywhere(x)));
        let has_halves = nodes[output].shape().last().is_some_and(|len| len % 2 == 0);
        suspects.extend(has_halves.then(|| Suspect { fault: SwappedHalves, sites: vec![output] }));
        let rounds = |node: &Node| node.dtype().is_float() && is_arithmetic(node.op());
        let last_rounding = nodes[..=output].iter().rposition(rounds);
        suspects.extend(last_rounding.map(|id| Suspect { fault: Truncated, sites: vec![id] }));
        suspects.extend(Fault::MASK_EDGES.map(|fault| Suspect { fault, sites: masks.to_vec() }));
        suspects.extend([false, true].map(|truncates| self.everywhere(Tf32(truncates))));
        suspects.extend(SummationOrder::ALL.map(|order| self.everywhere(OnePassVariance(order))));
        suspects
    }

    /// The faults in which a kernel uses a wrong scale or epsilon. Nodes that use the same constant
    /// get the fault together.
    fn constants(&self) -> Vec<Suspect> {
        let [mut scales, mut epsilons] = [const { BTreeMap::<u64, Vec<usize>>::new() }; 2];
        // A small added scalar is only an epsilon if it stands directly before or after a root.
        let first_operand = |id: usize| self.program.nodes()[id].operands()[0];
        let roots = self.sites(Fault::MisplacedEpsilon).into_iter();
        let beside_roots = BTreeSet::from_iter(roots.flat_map(|id| [id, first_operand(id)]));
        for (id, node) in self.program.nodes().iter().enumerate() {
            if let Some(factor) = factor(self.program, node).filter(|_| node.dtype().is_float()) {
                scales.entry(factor.to_bits()).or_default().push(id);
            }
            for fault in self.by_node[id].iter().filter(|_| beside_roots.contains(&id)) {
                let Fault::Epsilon(eps) = fault else { continue };
                epsilons.entry(eps.to_bits()).or_default().push(id);
            }
        }
        let scales = scales.into_values().map(|sites| Suspect { fault: Fault::Scale(1.0), sites });
        let epsilon =
            |(bits, sites)| Suspect { fault: Fault::Epsilon(f64::from_bits(bits)), sites };
        scales.chain(epsilons.into_iter().map(epsilon)).collect()
    }

    /// The faults in which a kernel's sums drop terms or have a 16-bit accumulator. A graph that
    /// uses only one of `f16` and `bf16` is not suspected of an accumulator of the other.
    fn sums(&self) -> Vec<Suspect> {
        let has = |dtype| self.program.nodes().iter().any(|node| node.dtype() == dtype);
        let used =
            Vec::from_iter([DType::F16, DType::BF16].into_iter().filter(|&dtype| has(dtype)));
        let is_likely = |fault: &Fault| matches!(fault, Fault::NarrowSums(dtype, ..) if used.is_empty() || used.contains(dtype));
        let dropped = TermRange::all().flat_map(|part| [Fault::Dropped(part), Fault::Masked(part)]);
        dropped.chain(Fault::narrow_sums().filter(is_likely)).map(|x| self.everywhere(x)).collect()
    }
}

/// The scalar that a node multiplies its operand by, if it is such a multiplication or division.
pub(super) fn factor(program: &Program, node: &Node) -> Option<f64> {
    let scalar = |slot| FaultSite { program, node }.operand(slot).scalar();
    match node.op() {
        Op::Binary(Binary::Mul) => scalar(0).or(scalar(1)),
        Op::Binary(Binary::Div) => scalar(1).map(f64::recip),
        _ => None,
    }
}

impl Suspect {
    /// The value of `Cause::kind` for this fault. Faults of one kind have much the same fix.
    pub fn kind(&self) -> &'static str {
        match self.fault {
            Fault::Scale(_) => "scale",
            Fault::Epsilon(_) => "epsilon",
            Fault::MisplacedEpsilon => "misplaced_epsilon",
            Fault::OtherGelu => "other_gelu",
            Fault::OtherNorm => "other_norm",
            Fault::OtherDivisor | Fault::RmsNormDivisor => "other_divisor",
            Fault::OnePassVariance(_) => "one_pass_variance",
            Fault::Unshifted => "unshifted_softmax",
            Fault::Dropped(TermRange::First(_)) | Fault::Masked(TermRange::First(_)) => {
                "first_terms_dropped"
            }
            Fault::Dropped(_) | Fault::Masked(_) => "last_terms_dropped",
            Fault::NarrowSums(..) => "narrow_accumulator",
            Fault::NarrowSquares => "narrow_squares",
            Fault::Tf32(_) => "tf32",
            Fault::Truncated => "truncation",
            Fault::MaskEdge(..) => "mask_edge",
            Fault::OtherHalf | Fault::SwappedOperands | Fault::SwappedHalves => "swapped_halves",
        }
    }

    /// Describes the fault, as a phrase that follows "it matches the graph with".
    pub fn describe(&self, program: &Program) -> String {
        let first = &program.nodes()[self.sites[0]];
        let place = match self.sites.len() {
            1 => operation(first),
            count => format!("{} and {} more", operation(first), count - 1),
        };
        let sums =
            Fault::narrow_sums().next().map(|fault| KnownFaults::of(program).sites(fault).len());
        let is_everywhere = sums == Some(self.sites.len());
        let sum = if is_everywhere { "each sum".into() } else { format!("the sums in {place}") };
        match self.fault {
            Fault::Scale(factor) => {
                let digits = if (factor - 1.0).abs() < 1e-3 { DType::F32 } else { DType::F16 };
                format!("a wrong scale: {place} times {}", value(factor, digits))
            }
            Fault::Epsilon(eps) => format!("an epsilon of {} in {place}", short(eps)),
            Fault::MisplacedEpsilon if *first.op() == Op::Binary(Binary::Add) => {
                format!("the epsilon under the root in {place}")
            }
            Fault::MisplacedEpsilon => format!("the epsilon outside the root in {place}"),
            Fault::OtherGelu if *first.op() == Op::Unary(Unary::Gelu) => {
                format!("`gelu_tanh` in place of {place}")
            }
            Fault::OtherGelu => format!("`gelu` in place of {place}"),
            Fault::OtherNorm => format!("`rms_norm` and `layer_norm` exchanged in {place}"),
            Fault::OtherDivisor | Fault::RmsNormDivisor => {
                format!("the other `correction`, n against n - 1, in {place}")
            }
            Fault::OnePassVariance(_) => {
                format!("a one-pass variance, the mean square less the squared mean, in {place}")
            }
            Fault::Unshifted => format!("the maximum not subtracted in {place}"),
            Fault::Dropped(part) | Fault::Masked(part) => match part {
                TermRange::First(1) => format!("the first term of {sum} left out"),
                TermRange::Last(1) => format!("the last term of {sum} left out"),
                TermRange::First(count) => format!("the first {count} terms of {sum} left out"),
                TermRange::Last(count) => format!("the last {count} terms of {sum} left out"),
                TermRange::Remainder(size) => {
                    format!("the last terms left out, {sum} cut to a multiple of {size} terms")
                }
            },
            Fault::NarrowSums(dtype, ..) => {
                format!("a narrow accumulator: running sums kept in {dtype}, in {place}")
            }
            Fault::NarrowSquares => format!("the squares rounded to {} in {place}", first.dtype()),
            Fault::Tf32(_) => format!("the operands rounded to tf32 in {place}"),
            Fault::Truncated => format!("truncation in place of rounding in {place}"),
            Fault::MaskEdge(..) => format!("the edge of the mask {place} off by one"),
            Fault::OtherHalf | Fault::SwappedOperands | Fault::SwappedHalves => {
                format!("the halves swapped in {place}")
            }
        }
    }
}
