//! Limits the effort that a test spends on the search and on stress and layouts at its largest
//! sizes. It counts work and not time, so that a test makes the same runs on every machine.

use std::collections::HashMap;
use tensor_parity_kernels::graph::{self, Node, Program};
use tensor_parity_kernels::tensor::shape;

/// The smallest allowance, counted in elements of operations' results. This much work takes a few
/// seconds.
const MIN_WORK: usize = 1 << 25;
/// If the sweep on unmodified inputs is expensive, the allowance is this many times its work.
/// Sweeping one dim costs about as much as six runs at its largest size, so this pays for one run
/// of each stress family at that size.
const TIMES_THE_SWEEP: usize = 5;
/// About this many multiplications in a matrix product take as long to judge as one element of a
/// result.
const PRODUCTS_PER_ELEMENT: usize = 64;

/// The cost of one run at each combination of sizes traced so far, and the work that the test may
/// still spend.
#[derive(Default)]
pub(super) struct WorkAllowance {
    by_sizes: HashMap<Vec<usize>, usize>,
    bound: usize,
    left: usize,
}

impl WorkAllowance {
    /// Records the cost of one run of `program`, which was traced at `sizes`.
    pub fn measure(&mut self, sizes: &[usize], program: &Program) {
        let of_node = |node: &Node| {
            let terms = graph::products(program, node);
            shape::count(node.shape()).saturating_mul(1 + terms / PRODUCTS_PER_ELEMENT)
        };
        self.by_sizes.insert(sizes.to_vec(), program.nodes().iter().map(of_node).sum());
    }

    /// Sets the allowance from the costs recorded so far. Call it after the sweep on unmodified
    /// inputs.
    pub fn set_bound(&mut self) {
        self.bound = MIN_WORK.max(TIMES_THE_SWEEP * self.by_sizes.values().sum::<usize>());
        self.refill();
    }

    /// Restores the full allowance. The search and the runs at the largest sizes each get all of
    /// it, so that neither starves the other.
    pub fn refill(&mut self) {
        self.left = self.bound;
    }

    /// The cost of one run at `sizes`, or `usize::MAX` if those sizes were never traced.
    pub fn cost(&self, sizes: &[usize]) -> usize {
        self.by_sizes.get(sizes).copied().unwrap_or(usize::MAX)
    }

    pub fn left(&self) -> usize {
        self.left
    }

    /// Deducts the cost of one run at `sizes`. If too little is left, returns false and deducts
    /// nothing.
    pub fn spend(&mut self, sizes: &[usize]) -> bool {
        self.left.checked_sub(self.cost(sizes)).map(|rest| self.left = rest).is_some()
    }
}
