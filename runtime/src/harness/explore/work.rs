//! The bound on a test's effort. It counts work and not time, so that a test makes the same runs on every machine.

use std::collections::HashMap;
use tensor_parity_kernels::graph::{Node, Program};
use tensor_parity_kernels::ops::Op;
use tensor_parity_kernels::tensor::shape;

/// The work that any test may spend beyond its usual sizes, in elements of results. That takes some seconds.
const LEAST: usize = 1 << 25;
/// A test whose plain sweep is heavy may spend this many times that. A sweep of one size costs about six runs at its
/// end, so this pays for each family once there.
const TIMES_THE_SWEEP: usize = 5;
/// About this many products in a matrix product take as long to judge as one element of a result.
const PRODUCTS_PER_ELEMENT: usize = 64;

/// The work of a run at each combination of sizes that has been traced, and what is left to spend.
#[derive(Default)]
pub(super) struct WorkAllowance {
    by_sizes: HashMap<Vec<usize>, usize>,
    bound: usize,
    left: usize,
}

impl WorkAllowance {
    pub fn measure(&mut self, sizes: &[usize], program: &Program) {
        let of_node = |node: &Node| {
            let operand = |slot: usize| program.nodes()[node.operands()[slot]].shape();
            let terms = match node.op() {
                Op::Matmul => operand(0).last().copied().unwrap_or(1),
                Op::Conv2d { .. } => shape::count(&operand(1)[1..]),
                _ => 0,
            };
            shape::count(node.shape()).saturating_mul(1 + terms / PRODUCTS_PER_ELEMENT)
        };
        self.by_sizes.insert(sizes.to_vec(), program.nodes().iter().map(of_node).sum());
    }

    /// Sets the bound, once the plain sweep is over.
    pub fn set_bound(&mut self) {
        self.bound = LEAST.max(TIMES_THE_SWEEP * self.by_sizes.values().sum::<usize>());
        self.refill();
    }

    /// The search and the longest sizes each get the whole bound, so that neither starves the other.
    pub fn refill(&mut self) {
        self.left = self.bound;
    }

    pub fn of(&self, sizes: &[usize]) -> usize {
        self.by_sizes.get(sizes).copied().unwrap_or(usize::MAX)
    }

    pub fn left(&self) -> usize {
        self.left
    }

    /// Takes the work of one run from what is left, if that is enough.
    pub fn spend(&mut self, sizes: &[usize]) -> bool {
        self.left.checked_sub(self.of(sizes)).map(|rest| self.left = rest).is_some()
    }
}
