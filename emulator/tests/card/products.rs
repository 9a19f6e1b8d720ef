//! Measures the errors of tensor cores, as fractions of the summed sizes of each result's terms.
//!
//! Four neighbouring lanes hold one column of the right operand. They also hold two rows of the left
//! operand and of the sum, which are eight rows apart, and the left operand's registers alternate
//! between those rows.

use crate::kernel::THREADS;
use crate::tables::Probe;
use std::ops::Range;

const WARP: usize = 32;

/// The positions of the three matrices among a thread's operands.
struct Registers {
    left: Range<usize>,
    right: Range<usize>,
    sum: Range<usize>,
    /// The number of threads that share a right operand, which their first warp holds.
    sharing: usize,
}

impl Registers {
    fn of(probe: &Probe) -> Self {
        let (all, sums) = (probe.kernel.operands.len(), probe.kernel.results.len());
        // The left operand has twice the registers of the right one.
        let right = (all - sums) / 3;
        match probe.kernel.text.contains("wgmma") {
            true => Self {
                right: 0..right,
                sum: right..right + sums,
                left: right + sums..all,
                sharing: THREADS,
            },
            false => Self {
                left: 0..2 * right,
                right: 2 * right..3 * right,
                sum: 3 * right..all,
                sharing: WARP,
            },
        }
    }
}

/// The largest error among the results whose terms are in the normal range.
pub fn largest_error(probe: &Probe, results: &[u64]) -> f64 {
    let (types, operands) = (&probe.kernel.operands, probe.operands());
    let Registers { left, right, sum, sharing } = Registers::of(probe);
    let values = |thread: usize, at: usize| types[at].values(operands[thread * types.len() + at]);
    let sum_type = types[sum.start];
    let least = sum_type.format().min_normal();
    let mut errors = vec![];
    for (thread, results) in results.chunks(sum.len()).enumerate() {
        let starts = sum.clone().flat_map(|at| values(thread, at));
        let found = results.iter().flat_map(|&word| sum_type.values(word));
        for (element, (start, found)) in starts.zip(found).enumerate() {
            let column = thread % 4 * 2 + element % 2;
            let mut terms = vec![start];
            for (step, quarter) in
                (0..right.len()).flat_map(|step| (0..4).map(move |at| (step, at)))
            {
                let of_row = values(thread / 4 * 4 + quarter, left.start + 2 * step + element / 2);
                let of_column =
                    values(thread / sharing * sharing + 4 * column + quarter, right.start + step);
                terms.extend(of_row.iter().zip(of_column).map(|(a, b)| a * b));
            }
            let size: f64 = terms.iter().map(|term| term.abs()).sum();
            if (least..=least.recip()).contains(&size) {
                errors.push(((found - terms.iter().sum::<f64>()) / size).abs());
            }
        }
    }
    // In this order a NaN is the largest.
    errors.into_iter().max_by(f64::total_cmp).expect("some ordinary operands")
}
