//! What has to be known of the whole graph before its budget is worked out node by node.

use super::block_sums::BlockSums;
use super::patterns;
use crate::graph::{Node, Program};
use crate::ops::operation::Setting;
use crate::ops::sources::Scalars;
use crate::ops::{self, Binary, Class, Op, is_arithmetic};
use crate::rounding::samples;
use crate::tensor::shape;
use std::collections::HashMap;

pub(super) struct Plan {
    pub roles: Vec<Role>,
    pub scalars: Scalars,
    /// How many samples of the errors are taken.
    pub samples: usize,
    /// Each order of which an output has the ids: the first node that computes it, and that output's position.
    pub shown: HashMap<usize, usize>,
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
    pub setting: Setting,
    pub block_sums: Option<BlockSums>,
}

impl Plan {
    pub fn of(program: &Program) -> Self {
        let mut roles = roles(program);
        for id in 0..roles.len() {
            mark_patterns(program, id, &mut roles);
        }
        let orders = program.outputs().iter().map(|&id| patterns::shown_order(program, id));
        let shown =
            orders.enumerate().filter_map(|(at, id)| Some((roles[id?].original, at))).collect();
        Self { roles, shown, scalars: scalars(program), samples: sample_count(program) }
    }
}

/// Each node's role, as far as its operands and its readers decide it.
fn roles(program: &Program) -> Vec<Role> {
    let nodes = program.nodes();
    let role = |(node, original): (&Node, usize)| Role {
        reads: read_operands(node).to_vec(),
        original,
        ..Role::default()
    };
    let mut roles: Vec<Role> = nodes.iter().zip(originals(program)).map(role).collect();
    for (id, node) in nodes.iter().enumerate().rev() {
        let is_computing = is_arithmetic(node.op()) || roles[id].is_computed_with;
        for &operand in read_operands(node) {
            roles[operand].readers += 1;
            roles[operand].is_computed_with |= is_computing;
        }
    }
    for (id, node) in nodes.iter().enumerate() {
        let moves_shared_values = !is_arithmetic(node.op())
            && read_operands(node).iter().any(|&operand| roles[operand].is_shared);
        roles[id].is_shared = roles[id].readers > 1 || moves_shared_values;
    }
    roles
}

fn read_operands(node: &Node) -> &[usize] {
    match node.op() {
        Op::Composite(composite) if !composite.has_own_rule() => &node.operands()[..1],
        _ => node.operands(),
    }
}

/// Notes the patterns that end in node `id`.
fn mark_patterns(program: &Program, id: usize, roles: &mut [Role]) {
    let mut further_reads = vec![];
    if let Some(product) = patterns::later_recurrence_step(program, id) {
        (roles[id].is_recurrent, roles[product].is_recurrent) = (true, true);
    }
    if let Some(reads @ [weights, ..]) = patterns::row_term(program, id) {
        roles[id].setting.is_row_term = true;
        roles[weights].setting.is_rebuilt = true;
        further_reads.extend(reads);
    }
    if let Some(softmax) = patterns::rebuilt_softmax(program, id) {
        roles[softmax].setting.is_rebuilt = true;
    }
    if let Some((extreme, lines)) = patterns::compared_extreme(program, id) {
        roles[id].setting.extreme = Some(extreme);
        further_reads.push(lines);
    }
    if let Some(sums) = BlockSums::of(program, id) {
        further_reads.extend(sums.reads(program));
        roles[id].block_sums = Some(sums);
    }
    for cast in patterns::rounded_scales(program, id) {
        roles[cast].setting.quantises = true;
    }
    roles[id].setting.ends_scaling = patterns::ends_scaling(program, id);
    for read in further_reads {
        roles[id].reads.push(read);
        roles[read].readers += 1;
    }
}

fn scalars(program: &Program) -> Scalars {
    let nodes = program.nodes();
    let value = |node: &Node| if let Op::Scalar(value) = *node.op() { Some(value) } else { None };
    let all = nodes.iter().filter_map(|node| Some((value(node)?, node.dtype())));
    let divisions = nodes.iter().filter(|node| *node.op() == Op::Binary(Binary::Div));
    Scalars::new(all, divisions.filter_map(|node| value(&nodes[node.operands()[1]])))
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
            combines_errors |= reads_computed && ops::class(node.op()) == Class::Combination;
            largest = largest.max(shape::count(node.shape()));
        }
    }
    samples::count(largest, combines_errors)
}
