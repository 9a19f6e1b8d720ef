//! Analyses the whole graph, for the facts that the exact reference needs before it computes the
//! budget node by node.

use super::block_sums::BlockSums;
use crate::DType;
use crate::graph::{Node, Program};
use crate::ops::operation::GraphContext;
use crate::ops::sources::{Complement, ScalarRelations};
use crate::ops::{self, Binary, Op, OpClass, Reduction, Singularity, is_arithmetic};
use crate::rounding::samples;
use crate::tensor::{dtype, shape};
use std::collections::HashMap;

/// A chain of up to this many sums and products, such as two steps of `h = a * h + x`, is too short
/// for a kernel to reassociate. A longer one is allowed extra roundings for that.
const SHORT_CHAIN: usize = 4;

pub(super) struct EvaluationPlan {
    pub roles: Vec<NodeRole>,
    pub scalars: ScalarRelations,
    /// The number of error samples, each of which simulates the roundings in one run of a kernel.
    pub samples: usize,
}

/// The facts about one node's rounding errors that depend on the rest of the graph.
#[derive(Clone, Default)]
pub(super) struct NodeRole {
    /// The nodes that this node's rounding rule reads: its operands, then any others that it needs.
    pub reads: Vec<usize>,
    /// How many times later nodes read the result.
    pub readers: usize,
    /// Whether an arithmetic operation reads the result, perhaps through shape operations.
    pub is_computed_with: bool,
    /// The first node that computes the same thing. A kernel is assumed to compute both alike.
    pub original: usize,
    /// Whether the node is in a long chain of sums and products, which a kernel may reassociate.
    pub is_regrouped: bool,
    /// Whether equal operands must give equal results here, which a later comparison relies on.
    pub is_deterministic: bool,
    pub context: GraphContext,
    pub block_sums: Option<BlockSums>,
}

impl EvaluationPlan {
    pub fn new(program: &Program) -> Self {
        let mut roles = roles(program);
        mark_deterministic(program, &mut roles);
        for id in 0..roles.len() {
            let exchanged = exchangeable_sums(program, id);
            let block_sums = BlockSums::find(program, id);
            let of_blocks = block_sums.as_ref().map(|sums| sums.reads(program));
            for read in exchanged.into_iter().chain(of_blocks).flatten() {
                roles[id].reads.push(read);
                roles[read].readers += 1;
            }
            roles[id].context.is_exchangeable = exchanged.is_some();
            roles[id].block_sums = block_sums;
        }
        Self { roles, scalars: scalars(program), samples: sample_count(program) }
    }

    /// Whether the rounding rule of node `id` can be applied to a tile. It cannot if it reads more
    /// than its operands, or the indices that a kernel chose.
    pub fn may_split(&self, program: &Program, id: usize) -> bool {
        let node = &program.nodes()[id];
        self.roles[id].reads == read_operands(node)
            && ops::singularity(node.op()) != Singularity::Choice
    }
}

/// For each node, the facts that follow from its operands and its readers, such as how often it is
/// read and whether it is compared.
fn roles(program: &Program) -> Vec<NodeRole> {
    let nodes = program.nodes();
    let role = |(node, original): (&Node, usize)| NodeRole {
        reads: read_operands(node).to_vec(),
        original,
        ..NodeRole::default()
    };
    let mut roles: Vec<NodeRole> = nodes.iter().zip(originals(program)).map(role).collect();
    // Whether several operations read a node's result, perhaps through views or casts.
    let mut is_shared = vec![false; nodes.len()];
    for (id, node) in nodes.iter().enumerate().rev() {
        let is_computing = is_arithmetic(node.op()) || roles[id].is_computed_with;
        let forwards = only_copies(program, node) || selects(node.op());
        let is_compared =
            matches!(node.op(), Op::Compare(_)) || forwards && roles[id].context.is_compared;
        is_shared[id] |= roles[id].readers > 1;
        let shares =
            matches!(ops::class(node.op()), OpClass::Move | OpClass::Conversion) && is_shared[id];
        for &operand in read_operands(node) {
            let role = &mut roles[operand];
            role.readers += 1;
            role.is_computed_with |= is_computing;
            role.context.is_compared |= is_compared;
            is_shared[operand] |= shares;
        }
    }
    // For each node: the length of the chain of sums and products that ends in it, and the node
    // that it is a view of.
    let (mut chains, mut viewed) = (vec![0; nodes.len()], Vec::from_iter(0..nodes.len()));
    let mut follows_product = vec![false; nodes.len()];
    for (id, node) in nodes.iter().enumerate() {
        follows_product[id] =
            *node.op() == Op::Matmul || node.operands().iter().any(|&from| follows_product[from]);
        roles[id].context.is_recomputed = is_shared[id] && follows_product[id];
        match (node.op(), node.operands()) {
            (Op::Binary(Binary::Add | Binary::Sub | Binary::Mul), &[a, b]) => {
                chains[id] = 1 + chains[a].max(chains[b]);
                roles[id].is_regrouped = chains[id] > SHORT_CHAIN;
                roles[id].context.has_one_source = viewed[a] == viewed[b];
            }
            (Op::Binary(Binary::Div), &[_, divisor]) => roles[divisor].context.is_divisor = true,
            (op, &[x, ..]) if ops::class(op) == OpClass::Move => viewed[id] = viewed[x],
            _ => {}
        }
    }
    roles
}

/// Sets `is_deterministic` on the nodes that lead to a comparison. IEEE 754 fixes the results of
/// the four basic operations and of conversions, so equal operands give equal results, and rounding
/// cannot change how those compare. The exception is a product that is added to something: a vector
/// loop may fuse the two into an FMA where its scalar tail does not.
fn mark_deterministic(program: &Program, roles: &mut [NodeRole]) {
    let nodes = program.nodes();
    let mut is_compared = Vec::from_iter(roles.iter().map(|role| role.context.is_compared));
    for (id, node) in nodes.iter().enumerate().rev() {
        let is_sum = matches!(node.op(), Op::Binary(Binary::Add | Binary::Sub));
        let is_fixed =
            is_sum || matches!(node.op(), Op::Cast | Op::Binary(Binary::Mul | Binary::Div));
        roles[id].is_deterministic = is_fixed && is_compared[id];
        if is_compared[id] && (is_fixed || only_copies(program, node)) {
            let may_fuse =
                |operand: usize| is_sum && *nodes[operand].op() == Op::Binary(Binary::Mul);
            for &operand in node.operands() {
                is_compared[operand] |= !may_fuse(operand);
            }
        }
    }
}

/// Whether each element of a node's result is an unchanged copy of some operand element.
pub(super) fn only_copies(program: &Program, node: &Node) -> bool {
    match node.op() {
        Op::Where => true,
        Op::Cast => {
            dtype::covers(node.dtype(), dtype::working(program.nodes()[node.operands()[0]].dtype()))
        }
        op => ops::class(op) == OpClass::Move,
    }
}

/// Whether an operation selects elements of its operand by value, as a maximum or a sort does.
pub(super) fn selects(op: &Op) -> bool {
    matches!(
        op,
        Op::Reduce { kind: Reduction::Max | Reduction::Min, .. }
            | Op::MaxPool2d(_)
            | Op::Sort { ids: false, .. }
    )
}

/// Whether a node has a discontinuity, so that its rounding rule can report ties: values for which
/// rounding may go either way.
pub(crate) fn can_tie(node: &Node) -> bool {
    matches!(ops::singularity(node.op()), Singularity::Jump | Singularity::Choice)
}

/// The operands that a node's rounding rule reads. A composite operation's first operand is its
/// result, computed step by step, and most composites only pass that on.
fn read_operands(node: &Node) -> &[usize] {
    match node.op() {
        Op::Composite(composite) if !composite.has_own_rule() => &node.operands()[..1],
        _ => node.operands(),
    }
}

/// If node `id` is `sum(w * (l @ r))` along the last axis, returns the nodes `[w, l, r]`. A kernel
/// may exchange the outer sum with the one inside the matrix product.
fn exchangeable_sums(program: &Program, id: usize) -> Option<[usize; 3]> {
    let nodes = program.nodes();
    let uncast = |mut id: usize| {
        while *nodes[id].op() == Op::Cast {
            id = nodes[id].operands()[0];
        }
        (id, &nodes[id])
    };
    let Op::Reduce { kind: Reduction::Sum, axis } = *nodes[id].op() else { return None };
    let (_, terms) = uncast(nodes[id].operands()[0]);
    if *terms.op() != Op::Binary(Binary::Mul) || axis + 1 != terms.shape().len() {
        return None;
    }
    [[0, 1], [1, 0]].into_iter().find_map(|slots| {
        let [(weights, of_weights), (_, product)] =
            slots.map(|slot| uncast(terms.operands()[slot]));
        let is_whole = [of_weights, product].iter().all(|factor| factor.shape() == terms.shape());
        (is_whole && *product.op() == Op::Matmul)
            .then(|| [weights, product.operands()[0], product.operands()[1]])
    })
}

/// The scalars of the graph, such as `1 - beta` in Adam, that a kernel may compute as `1 - x` in
/// `f32`.
pub(crate) fn complements(program: &Program) -> Vec<Complement> {
    let scalar = |(id, node): (usize, &Node)| match *node.op() {
        Op::Scalar(value) if dtype::working(node.dtype()) == DType::F32 => Some((id, value)),
        _ => None,
    };
    Complement::among(&Vec::from_iter(program.nodes().iter().enumerate().filter_map(scalar)))
}

fn scalars(program: &Program) -> ScalarRelations {
    let nodes = program.nodes();
    let value = |node: &Node| if let Op::Scalar(value) = *node.op() { Some(value) } else { None };
    let all = nodes.iter().filter_map(|node| Some((value(node)?, node.dtype())));
    ScalarRelations::new(all)
}

/// For each node, the first one with the same operation on the same values.
fn originals(program: &Program) -> Vec<usize> {
    let (mut originals, mut first) = (Vec::<usize>::new(), HashMap::new());
    for (id, node) in program.nodes().iter().enumerate() {
        let operands = Vec::from_iter(node.operands().iter().map(|&operand| originals[operand]));
        let key = (format!("{:?}", node.op()), operands, node.shape(), node.dtype());
        let original = *first.entry(key).or_insert(id);
        originals.push(if program.nodes()[original].op() == node.op() { original } else { id });
    }
    originals
}

/// How many runs of a kernel to simulate for this graph, each with its own random rounding errors.
fn sample_count(program: &Program) -> usize {
    let (mut largest, mut combines_errors) = (0, false);
    let mut is_computed: Vec<bool> = vec![];
    for node in program.nodes() {
        let reads_computed = node.operands().iter().any(|&operand| is_computed[operand]);
        is_computed.push(reads_computed || is_arithmetic(node.op()));
        if is_arithmetic(node.op()) {
            combines_errors |= reads_computed && ops::class(node.op()) == OpClass::Combination;
            largest = largest.max(shape::count(node.shape()));
        }
    }
    samples::count(largest, combines_errors)
}
