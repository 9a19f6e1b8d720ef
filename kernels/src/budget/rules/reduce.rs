//! The error of reductions.

use super::alike::Partners;
use super::centered::Centered;
use super::summation::{self, Profile};
use super::{comparisons, extreme};
use crate::budget::estimate::Estimate;
use crate::budget::precision::Precision;
use crate::budget::samples::Entry;
use crate::budget::samples::lines::{self, Line};
use crate::graph::{Binary, Reduction};
use std::sync::Arc;

pub(super) fn reduce(
    kind: Reduction,
    x: Arc<Estimate>,
    axis: usize,
    precision: &Precision,
) -> Estimate {
    /// A rule gives a line's result, and how much of each element's error that gets.
    type Rule<'a> = &'a (dyn Fn(Line<'_>, &mut Vec<f64>) -> Entry + Sync);
    let len = x.shape[axis];
    let partners = Partners::new(len);
    let rule: Rule<'_> = match kind {
        Reduction::Sum => &|line, weights| sum(line, weights, &partners, precision),
        Reduction::Mean => &|line, weights| mean(line, weights, &partners, precision),
        Reduction::Max => return extreme::along(&x, axis, Binary::Maximum, precision),
        Reduction::Min => return extreme::along(&x, axis, Binary::Minimum, precision),
        Reduction::Var { ref correction } => {
            &(|line, weights| variance(line, weights, *correction, &partners, precision))
        }
        Reduction::Argmax => return comparisons::argmax(x, axis, precision),
    };
    let mut out = lines::map(x, (axis, 1), precision, &|line, response| {
        let result = &mut response.statistics[0];
        let entry = rule(line, &mut result.weights);
        let weighted = line.variances().zip(&result.weights).filter(|(_, weight)| **weight != 0.0);
        let inherited: f64 = weighted.map(|(variance, weight)| variance * weight * weight).sum();
        result.effects.push(1.0);
        response
            .entries
            .push(Entry { carried: entry.carried + inherited, ..entry }.checked(line.is_open()));
    });
    out.traits.terms = if kind == Reduction::Sum { len } else { 0 };
    out
}

/// A result with the rounding of its store.
fn stored(value: f64, precision: &Precision) -> Entry {
    Entry { value, own: precision.store.variance(value), ..Entry::default() }
}

fn sum(
    line: Line<'_>,
    weights: &mut Vec<f64>,
    partners: &Partners,
    precision: &Precision,
) -> Entry {
    weights.resize(line.deviation.len(), 1.0);
    let profile = Profile::of(line.value, partners, &precision.accumulator);
    let bound = (profile.len * profile.squares).sqrt();
    let is_lossless = line.variances().all(|variance| variance == 0.0)
        && summation::is_lossless(
            summation::grid(line.value.iter().copied(), bound * precision.accumulator.format.unit),
            bound,
            &precision.accumulator,
        );
    let total = stored(profile.sum, precision);
    if !precision.dtype.is_float() || is_lossless && precision.store.holds(total.value) {
        Entry { own: 0.0, ..total }
    } else if is_lossless {
        total
    } else {
        profile.errors(&precision.accumulator).added_to(total)
    }
}

/// No mean is taken to be lossless, since each term may be scaled before it is added.
fn mean(
    line: Line<'_>,
    weights: &mut Vec<f64>,
    partners: &Partners,
    precision: &Precision,
) -> Entry {
    let profile = Profile::of(line.value, partners, &precision.accumulator);
    let n = profile.len;
    weights.resize(line.deviation.len(), 1.0 / n);
    let mut mean = stored(profile.sum / n, precision);
    mean.own +=
        precision.noise(mean.value) + precision.division(mean.value) + n * precision.work.absolute;
    profile.errors(&precision.accumulator).times(1.0 / n).added_to(mean)
}

fn variance(
    line: Line<'_>,
    weights: &mut Vec<f64>,
    correction: usize,
    partners: &Partners,
    precision: &Precision,
) -> Entry {
    let centered = Centered::of(line.value, true, partners, precision);
    let (n, divisor) =
        (line.value.len() as f64, line.value.len().saturating_sub(correction) as f64);
    weights.extend(line.value.iter().map(|x| 2.0 * (x - centered.center) / divisor));
    // Noise has a variance of its own, which adds to the result whatever its sign.
    let inflation = line.variances().sum::<f64>() * (1.0 - 1.0 / n) / divisor;
    let result = stored(centered.squares / divisor, precision);
    let summing =
        centered.squares_variance / (divisor * divisor) + precision.division(result.value);
    Entry {
        own: result.own + summing + inflation * inflation * 8.0 / n,
        drift: inflation + centered.squares_drift.abs() / divisor,
        ..result
    }
}
