//! What has to be known of the whole graph before its budget is worked out node by node.

use super::rules::{Extreme, RowTerm, Scalars, is_softmax_rebuilt};
use super::samples;
use crate::graph::{Binary, Op, Program, is_arithmetic};
use crate::shape;
use std::collections::HashMap;

pub(super) struct Plan {
    pub roles: Vec<Role>,
    pub scalars: Scalars,
    /// How many samples of the errors are taken.
    pub samples: usize,
}

/// A node's part in the graph.
#[derive(Clone, Default)]
pub(super) struct Role {
    /// The nodes that its rule reads: its operands, and then any that a pattern around it adds.
    pub reads: Vec<usize>,
    /// How often later nodes read it.
    pub readers: usize,
    /// Whether several operations read its values, perhaps through shape operations.
    pub is_shared: bool,
    /// Whether some arithmetic reads it, perhaps through shape operations.
    pub is_computed_with: bool,
    /// The first node that computes the same, which a kernel then computes in the same way.
    pub original: usize,
    /// Whether it is in a step `h = a * h + x` after another. A parallel scan regroups those.
    pub is_recurrent: bool,
    /// Whether it is the row term of attention's backward pass.
    pub is_row_term: bool,
    /// If it compares a tensor with the extremes of some lines: those.
    pub extreme: Option<Extreme>,
    /// Whether it is a softmax that a backward pass may rebuild from its log-sum-exp.
    pub is_rebuilt: bool,
}

impl Plan {
    pub fn of(program: &Program) -> Self {
        let nodes = program.nodes();
        let mut roles = vec![Role::default(); nodes.len()];
        for (id, node) in nodes.iter().enumerate().rev() {
            let is_computing = is_arithmetic(node.op()) || roles[id].is_computed_with;
            for &operand in node.operands() {
                roles[operand].readers += 1;
                roles[operand].is_computed_with |= is_computing;
            }
        }
        for (id, node) in nodes.iter().enumerate() {
            let moves_shared_values = !is_arithmetic(node.op())
                && node.operands().iter().any(|&operand| roles[operand].is_shared);
            roles[id].is_shared = roles[id].readers > 1 || moves_shared_values;
            roles[id].reads = node.operands().to_vec();
        }
        for id in 0..nodes.len() {
            let step = recurrence_step(program, id);
            if let Some(product) = step.filter(|&product| {
                nodes[product].operands().iter().any(|&h| recurrence_step(program, h).is_some())
            }) {
                (roles[id].is_recurrent, roles[product].is_recurrent) = (true, true);
            }
            let mut further = vec![];
            if let Some(term) = RowTerm::at(program, id) {
                roles[id].is_row_term = true;
                roles[term.weights].is_rebuilt = true;
                further.extend(term.reads());
            }
            roles[id].extreme = Extreme::compared_at(program, id);
            further.extend(roles[id].extreme.map(|extreme| extreme.lines));
            for read in further {
                roles[id].reads.push(read);
                roles[read].readers += 1;
            }
            if let Some(softmax) = is_softmax_rebuilt(program, id) {
                roles[softmax].is_rebuilt = true;
            }
        }
        roles
            .iter_mut()
            .zip(originals(program))
            .for_each(|(role, original)| role.original = original);
        Self { roles, scalars: Scalars::of(program), samples: sample_count(program) }
    }
}

/// The product in node `id`, if that has the form `a * h + x`.
fn recurrence_step(program: &Program, id: usize) -> Option<usize> {
    let (nodes, node) = (program.nodes(), &program.nodes()[id]);
    let is_product = |&&operand: &&usize| *nodes[operand].op() == Op::Binary(Binary::Mul);
    let is_step = |&&product: &&usize| {
        nodes[product].operands().iter().any(|&h| *nodes[h].op() == Op::Binary(Binary::Add))
    };
    let mut products =
        node.operands().iter().filter(is_product).filter(|_| *node.op() == Op::Binary(Binary::Add));
    products.clone().find(is_step).or(products.next()).copied()
}

/// For each node, the first one with the same operation on the same values.
fn originals(program: &Program) -> Vec<usize> {
    let (mut originals, mut first) = (Vec::<usize>::new(), HashMap::new());
    for (id, node) in program.nodes().iter().enumerate() {
        let operands: Vec<usize> =
            node.operands().iter().map(|&operand| originals[operand]).collect();
        let original = *first
            .entry((format!("{:?}", node.op()), operands, node.shape(), node.dtype()))
            .or_insert(id);
        originals.push(if program.nodes()[original].op() == node.op() { original } else { id });
    }
    originals
}

fn sample_count(program: &Program) -> usize {
    let (mut largest, mut combines_errors) = (0, false);
    let mut is_computed: Vec<bool> = vec![];
    for node in program.nodes() {
        let reads_computed = node.operands().iter().any(|&operand| is_computed[operand]);
        is_computed.push(reads_computed || is_arithmetic(node.op()));
        if is_arithmetic(node.op()) {
            let is_elementwise = matches!(
                node.op(),
                Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Where | Op::Cast
            );
            combines_errors |= reads_computed && !is_elementwise;
            largest = largest.max(shape::count(node.shape()));
        }
    }
    samples::count(largest, combines_errors)
}
