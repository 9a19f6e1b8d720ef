//! The faults that a kernel for a graph may have, and their words.

use crate::DType;
use crate::report::number::{operation, short, value};
use std::collections::BTreeMap;
use tensor_parity_kernels::Result;
use tensor_parity_kernels::faults::{
    Fault, FaultInjector, SummationOrder, TermRange, is_half, spelled_epsilon,
};
use tensor_parity_kernels::graph::{Node, Program};
use tensor_parity_kernels::ops::{Binary, Op, Reduction, Unary, is_arithmetic};
use tensor_parity_kernels::tensor::dtype;

/// The widths of vectors and tiles.
const TILES: [usize; 6] = [4, 8, 16, 32, 64, 128];
const ORDERS: [SummationOrder; 12] = [
    SummationOrder::Lanes(1),
    SummationOrder::Lanes(2),
    SummationOrder::Warp(32),
    SummationOrder::Tiles(16),
    SummationOrder::Lanes(8),
    SummationOrder::Lanes(4),
    SummationOrder::Lanes(16),
    SummationOrder::Lanes(32),
    SummationOrder::Tiles(8),
    SummationOrder::Tiles(32),
    SummationOrder::Tiles(64),
    SummationOrder::Pairwise,
];
/// An added value below this stands for "masked".
const MASKED: f64 = -1000.0;

/// One fault at some nodes.
#[derive(Clone)]
pub(super) struct Suspect {
    /// One with a number has the graph's own, and has yet to be fitted.
    pub fault: Fault,
    pub sites: Vec<usize>,
}

/// The suspects for an output, the likeliest and cheapest first.
pub(super) fn all(
    program: &Program,
    rerun: &FaultInjector<'_>,
    output: usize,
) -> Result<Vec<Suspect>> {
    let graph = Graph(program);
    let mut masks = vec![];
    for id in graph.find(|_, node| may_be_mask(node)) {
        let values = rerun.sound(id)?;
        if values.dtype() == DType::Bool || values.to_f64_vec().iter().any(|&x| x < MASKED) {
            masks.push(id);
        }
    }
    let (mut together, mut alone) = (vec![], vec![]);
    for (fault, sites) in
        graph.formulas(output, masks).into_iter().chain(graph.numbers()).chain(graph.sums())
    {
        let is_habit = fault.is_of_rounding()
            && !matches!(
                fault,
                Fault::Tf32(false) | Fault::NarrowSums(_, SummationOrder::Lanes(1), false)
            );
        if sites.len() > 1 && !is_habit {
            alone.extend(sites.iter().map(|&site| Suspect { fault, sites: vec![site] }));
        }
        together.extend((!sites.is_empty()).then_some(Suspect { fault, sites }));
    }
    // Any node may have the wrong scale, but hardly all at once.
    let scaled = graph.find(|id, node| id == output || is_scaled(node)).into_iter();
    let scaled = scaled.map(|site| Suspect { fault: Fault::Scale(1.0), sites: vec![site] });
    let is_dropped = |suspect: &Suspect| {
        matches!(suspect.fault, Fault::Dropped(_) | Fault::Masked(_) | Fault::NarrowSums(..))
    };
    let (late, early): (Vec<_>, Vec<_>) = alone.into_iter().partition(is_dropped);
    Ok(together.into_iter().chain(early).chain(scaled).chain(late).collect())
}

fn is_scaled(node: &Node) -> bool {
    node.dtype().is_float()
        && (is_sum(node) || matches!(node.op(), Op::Conv2d { .. } | Op::AvgPool2d(_)))
}

fn is_sum(node: &Node) -> bool {
    use Reduction::{Mean, Sum, Var};
    node.dtype().is_float()
        && matches!(
            node.op(),
            Op::Reduce { kind: Sum | Mean | Var { .. }, .. }
                | Op::Softmax { .. }
                | Op::Norm { .. }
                | Op::Matmul
        )
}

fn may_be_mask(node: &Node) -> bool {
    !node.shape().is_empty() && matches!(node.op(), Op::Input(_) | Op::Compare(_))
}

fn is_root(node: &Node) -> bool {
    matches!(node.op(), Op::Unary(Unary::Sqrt | Unary::Rsqrt))
}

struct Graph<'a>(&'a Program);

type Group = (Fault, Vec<usize>);

impl Graph<'_> {
    fn find(&self, is_wanted: impl Fn(usize, &Node) -> bool) -> Vec<usize> {
        self.0
            .nodes()
            .iter()
            .enumerate()
            .filter(|&(id, node)| is_wanted(id, node))
            .map(|(id, _)| id)
            .collect()
    }

    fn operand(&self, node: &Node, slot: usize) -> &Node {
        &self.0.nodes()[node.operands()[slot]]
    }

    fn is_mean_square(&self, node: &Node) -> bool {
        let is_square = |x: &Node| match x.op() {
            Op::Binary(Binary::Mul) => x.operands()[0] == x.operands()[1],
            Op::Binary(Binary::Pow) => *self.operand(x, 1).op() == Op::Scalar(2.0),
            op => *op == Op::Unary(Unary::Sqr),
        };
        matches!(node.op(), Op::Reduce { kind: Reduction::Mean, .. })
            && is_square(self.operand(node, 0))
    }

    /// The sums of an epsilon: those under a root, and those after one.
    fn epsilons(&self) -> [Vec<usize>; 2] {
        let has_epsilon = |id| spelled_epsilon(self.0, id).is_some();
        let under = self.find(|id, node| is_root(node) && has_epsilon(id));
        let follows_root = |node: &Node| {
            (0..2).any(|slot| *self.operand(node, slot).op() == Op::Unary(Unary::Sqrt))
        };
        [under, self.find(|id, node| !is_root(node) && has_epsilon(id) && follows_root(node))]
    }

    /// One formula in place of another.
    fn formulas(&self, output: usize, masks: Vec<usize>) -> Vec<Group> {
        let of_op = |is_wanted: fn(&Op) -> bool| self.find(|_, node| is_wanted(node.op()));
        let norms = of_op(|op| matches!(op, Op::Norm { .. }));
        let variances = of_op(|op| {
            matches!(
                op,
                Op::Norm { centered: true, .. } | Op::Reduce { kind: Reduction::Var { .. }, .. }
            )
        });
        let joined = |lists: &[&[usize]]| {
            std::collections::BTreeSet::from_iter(lists.concat()).into_iter().collect()
        };
        let [under_roots, after_roots] = self.epsilons();
        let is_of_halves = |node: &Node| {
            matches!(node.op(), Op::Cat { .. })
                && node.operands().len() == 2
                && self.operand(node, 0).shape() == self.operand(node, 1).shape()
        };
        let last = &self.0.nodes()[output];
        let mut groups = vec![
            (Fault::OtherGelu, of_op(|op| matches!(op, Op::Unary(Unary::Gelu | Unary::GeluTanh)))),
            (
                Fault::OtherDivisor,
                joined(&[&variances, &self.find(|_, node| self.is_mean_square(node))]),
            ),
            (Fault::OtherDivisor, of_op(|op| matches!(op, Op::Norm { centered: false, .. }))),
            (Fault::OtherNorm, norms.clone()),
            (Fault::MisplacedEpsilon, joined(&[&norms, &under_roots, &after_roots])),
            (Fault::Unshifted, of_op(|op| matches!(op, Op::Softmax { .. }))),
            (
                Fault::NarrowSquares,
                self.find(|_, node| {
                    matches!(node.op(), Op::Norm { .. }) && dtype::is_narrow(node.dtype())
                }),
            ),
            (Fault::SwappedHalves, self.find(|_, node| is_half(self.0, node))),
            (Fault::SwappedHalves, self.find(|_, node| is_of_halves(node))),
            (
                Fault::SwappedHalves,
                Vec::from_iter(last.shape().last().filter(|&&len| len % 2 == 0).map(|_| output)),
            ),
        ];
        let rounded = self.find(|_, node| node.dtype().is_float() && is_arithmetic(node.op()));
        groups.extend(
            rounded.iter().rfind(|&&id| id <= output).map(|&last| (Fault::Truncated, vec![last])),
        );
        let edges = [-1, 1]
            .into_iter()
            .flat_map(|side| [false, true].map(|is_smaller| Fault::MaskEdge(side, is_smaller)));
        groups.extend(edges.map(|fault| (fault, masks.clone())));
        let products = self.find(|_, node| {
            matches!(node.op(), Op::Matmul | Op::Conv2d { .. }) && node.dtype() == DType::F32
        });
        groups.extend([false, true].map(|truncates| (Fault::Tf32(truncates), products.clone())));
        groups.extend(ORDERS.map(|order| (Fault::OnePassVariance(order), variances.clone())));
        groups
    }

    /// A wrong value for one of the graph's numbers, wherever that stands.
    fn numbers(&self) -> Vec<Group> {
        let [under_roots, after_roots] = self.epsilons();
        let sums =
            under_roots.iter().map(|&root| self.0.nodes()[root].operands()[0]).chain(after_roots);
        let mut epsilons = BTreeMap::<u64, Vec<usize>>::new();
        let mut scales = epsilons.clone();
        for sum in sums {
            epsilons
                .entry(spelled_epsilon(self.0, sum).unwrap_or(0.0).to_bits())
                .or_default()
                .push(sum);
        }
        for (id, node) in
            self.0.nodes().iter().enumerate().filter(|(_, node)| node.dtype().is_float())
        {
            match (node.op(), factor(self.0, node)) {
                (Op::Norm { eps, .. }, _) => epsilons.entry(eps.to_bits()).or_default().push(id),
                (_, Some(factor)) => scales.entry(factor.to_bits()).or_default().push(id),
                _ => {}
            }
        }
        epsilons.values_mut().for_each(|sites| sites.sort_unstable());
        let epsilons =
            epsilons.into_iter().map(|(bits, sites)| (Fault::Epsilon(f64::from_bits(bits)), sites));
        scales.into_values().map(|sites| (Fault::Scale(1.0), sites)).chain(epsilons).collect()
    }

    /// Sums that lose terms or digits.
    fn sums(&self) -> Vec<Group> {
        let sums = self.find(|_, node| is_sum(node));
        let softmaxes = self.find(|_, node| matches!(node.op(), Op::Softmax { .. }));
        let single = [TermRange::Last(1), TermRange::First(1)];
        let tiles = TILES.into_iter().flat_map(|size| {
            [TermRange::Remainder(size), TermRange::Last(size), TermRange::First(size)]
        });
        let mut groups = vec![];
        for part in single.into_iter().chain(tiles) {
            let cut = |sites: &[usize]| {
                Vec::from_iter(
                    sites.iter().copied().filter(|&id| !part.of(terms(self.0, id)).is_empty()),
                )
            };
            groups.extend([
                (Fault::Dropped(part), cut(&sums)),
                (Fault::Masked(part), cut(&softmaxes)),
            ]);
        }
        let halves = [DType::F16, DType::BF16];
        let used: Vec<_> = halves
            .into_iter()
            .filter(|&dtype| self.0.nodes().iter().any(|node| node.dtype() == dtype))
            .collect();
        for order in ORDERS {
            for &dtype in if used.is_empty() { &halves[..] } else { &used } {
                groups.extend([false, true].map(|also_products| {
                    (Fault::NarrowSums(dtype, order, also_products), sums.clone())
                }));
            }
        }
        groups
    }
}

/// The scalar that a node multiplies its operand by.
pub(super) fn factor(program: &Program, node: &Node) -> Option<f64> {
    let scalar = |slot: usize| match *program.nodes()[node.operands()[slot]].op() {
        Op::Scalar(value) => Some(value),
        _ => None,
    };
    match node.op() {
        Op::Binary(Binary::Mul) => scalar(0).or(scalar(1)),
        Op::Binary(Binary::Div) => scalar(1).map(f64::recip),
        _ => None,
    }
}

/// The number of terms in each of a node's sums.
fn terms(program: &Program, id: usize) -> usize {
    let node = &program.nodes()[id];
    let shape = program.nodes()[node.operands()[0]].shape();
    match *node.op() {
        Op::Reduce { axis, .. } | Op::Softmax { axis, .. } => shape[axis],
        _ => shape[shape.len() - 1],
    }
}

impl Suspect {
    /// Its kind as a `Cause`. Suspects of one kind are mended by much the same change.
    pub fn kind(&self) -> &'static str {
        match self.fault {
            Fault::Scale(_) => "scale",
            Fault::Epsilon(_) => "epsilon",
            Fault::MisplacedEpsilon => "misplaced_epsilon",
            Fault::OtherGelu => "other_gelu",
            Fault::OtherNorm => "other_norm",
            Fault::OtherDivisor => "other_divisor",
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
            Fault::SwappedHalves => "swapped_halves",
        }
    }

    /// The words after "the graph with".
    pub fn describe(&self, program: &Program) -> String {
        let first = &program.nodes()[self.sites[0]];
        let place = match self.sites.len() {
            1 => operation(first),
            count => format!("{} and {} more", operation(first), count - 1),
        };
        let sum = if program.nodes().iter().filter(|node| is_sum(node)).count() == self.sites.len()
        {
            "each sum".to_owned()
        } else {
            format!("the sums in {place}")
        };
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
            Fault::OtherDivisor => format!("the other `correction`, n against n - 1, in {place}"),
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
            Fault::SwappedHalves => format!("the halves swapped in {place}"),
        }
    }
}
