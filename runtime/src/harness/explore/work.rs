//! Limits the effort that a test spends on searching for failing inputs, and on stress and layouts
//! at its largest sizes. It counts work and not time, so that a test makes the same runs on every
//! machine.

use std::collections::HashMap;
use tensor_parity_kernels::graph::{self, Node, Program};
use tensor_parity_kernels::tensor::shape;

/// Even a cheap test may spend this much work on searching for failing inputs, and again on its
/// largest sizes. Work is counted in elements of operations' results, and this much takes a few
/// seconds.
const MIN_WORK: usize = 1 << 25;
/// An expensive test may spend this many times the work of its runs on unmodified inputs on
/// searching for failing inputs, and again on its largest sizes. Sweeping one `#[dim]` costs about
/// as much as six runs at its largest size, so this pays for one run of each kind of stress input
/// at that size.
const TIMES_THE_SWEEP: usize = 5;
/// In the estimated cost of a run, this many multiplications in a matrix product count as one
/// element of a result, since they take about as long to judge.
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

    /// Sets how much work the test may spend on further runs, in proportion to the costs recorded
    /// so far. Call it after the runs on unmodified inputs.
    pub fn set_bound(&mut self) {
        self.bound = MIN_WORK.max(TIMES_THE_SWEEP * self.by_sizes.values().sum::<usize>());
        self.refill();
    }

    /// Resets the work that the test may still spend to its full amount. The search for failing
    /// inputs and the runs at the largest sizes each get all of it, so that neither starves the
    /// other.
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

    /// Deducts the cost of one run at `sizes` from the work that the test may still spend. If too
    /// little is left, returns false and deducts nothing.
    pub fn spend(&mut self, sizes: &[usize]) -> bool {
        self.left.checked_sub(self.cost(sizes)).map(|rest| self.left = rest).is_some()
    }
}
