//! The error of running sums.

use super::alike::Partners;
use super::summation::{self, Profile};
use crate::budget::estimate::Estimate;
use crate::budget::precision::Precision;
use crate::budget::samples::{Entry, lines};
use std::sync::Arc;

/// A plain loop hands each error on to the later sums, and a parallel scan rounds each sum anew. So this
/// share of a sum's own variance is taken to be common to its line.
const COMMON_SHARE: f64 = 0.5;

pub(super) fn cumsum(x: Arc<Estimate>, axis: usize, precision: &Precision) -> Estimate {
    let (len, accumulator) = (x.shape[axis], &precision.accumulator);
    lines::map(x, (axis, len), precision, &|line, response| {
        let finite = line.value.iter().take_while(|x| x.is_finite()).count();
        let whole = Profile::of(&line.value[..finite], &Partners::new(finite), accumulator);
        let mut prefix = Profile { alike: whole.alike, ..Profile::default() };
        let (mut inherited, mut grid) = (0.0, f64::INFINITY);
        let common = &mut response.statistics[0];
        (common.value, common.noise) = (whole.sum, 1.0);
        for (i, &term) in line.value.iter().enumerate() {
            prefix.len += 1.0;
            prefix.sum += term;
            prefix.squares += term * term;
            prefix.partials += prefix.sum * prefix.sum;
            if term.abs() <= accumulator.format.ulp(prefix.sum) / 2.0 {
                prefix.absorbed += term;
            }
            grid = grid.min(summation::grid([term], 0.0));
            inherited += line.variance(i);

            let bound = (prefix.len * prefix.squares).sqrt();
            let is_lossless = !precision.dtype.is_float()
                || inherited == 0.0 && summation::is_lossless(grid, bound, accumulator);
            let mut entry = Entry { value: prefix.sum, ..Entry::default() };
            if !is_lossless {
                entry = prefix.errors(accumulator).added_to(entry);
            }
            let shared = COMMON_SHARE * entry.own;
            (entry.carried, entry.own) = (entry.carried + inherited + shared, entry.own - shared);
            if !(is_lossless && precision.store.holds(prefix.sum)) {
                entry.own += precision.store.variance(prefix.sum);
            }
            common.effects.push(shared.sqrt());
            response.entries.push(entry.checked(inherited == f64::INFINITY));
        }
        response.is_running = true;
    })
}
