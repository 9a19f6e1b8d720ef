//! Scalars that a kernel forms from a rate such as an optimiser's 0.999, which it is given as an `f32`.
//!
//! The subtraction in `1 - rate` or `1 - rate^steps` makes their errors far larger than their own rounding.
//! The graph has only their values, so they are recognised by those.

use std::collections::{HashMap, HashSet};

/// The rates that are looked into, the nearest to 1 first.
const RATES: usize = 3;
/// After this many steps a rate's power is not looked for.
const MAX_STEPS: usize = 3000;
/// Below this a power no longer matters.
const VANISHED: f64 = 0.05;

/// Below this rate the subtraction from 1 magnifies no error.
const FASTEST: f64 = 0.5;

/// A factor that comes from the rates, with its relative error.
#[derive(Clone, Copy)]
struct Factor {
    value: f64,
    error: f64,
}

/// By its bits, the relative error of each of `scalars` that is a short decimal times such a factor.
pub(super) fn derived_errors(scalars: &[f64]) -> HashMap<u64, f64> {
    let given: HashSet<u64> = scalars.iter().map(|value| value.to_bits()).collect();
    let complements = scalars.iter().filter_map(|&value| Some((rate_of(value, &given)?, value)));
    let mut errors: HashMap<_, _> = complements
        .clone()
        .map(|(rate, value)| (value.to_bits(), complement(rate, 1).error))
        .collect();
    let mut rates: Vec<f64> = complements.map(|(rate, _)| rate).collect();
    rates.sort_by(|a, b| b.total_cmp(a));
    rates.dedup();
    rates.truncate(RATES);
    let Some(&slowest) = rates.first() else { return errors };

    let steps = (libm::log(VANISHED) / libm::log(slowest)).min(MAX_STEPS as f64) as usize;
    let factors: Vec<Factor> = (1..=steps).flat_map(|steps| corrections(&rates, steps)).collect();
    for value in given.into_iter().map(f64::from_bits).filter(|&value| !is_short(value)) {
        if let Some(factor) = factors.iter().find(|factor| is_short(value / factor.value)) {
            errors.entry(value.to_bits()).or_insert(factor.error);
        }
    }
    errors
}

/// The rate that `complement` was formed from by `1 - rate`. Either the graph has that rate too, or the
/// subtraction shows: the rate is a short decimal, and the complement is not.
fn rate_of(complement: f64, given: &HashSet<u64>) -> Option<f64> {
    /// A rate is written with six decimals at most.
    const DECIMALS: f64 = 1e6;
    let short = |x: f64| (x * DECIMALS).round() / DECIMALS;
    let rate = short(1.0 - complement);
    let is_subtracted = 1.0 - rate == complement && short(complement) != complement;
    let is_paired =
        (1.0 - rate - complement).abs() < f64::EPSILON && given.contains(&rate.to_bits());
    ((FASTEST..1.0).contains(&rate) && (is_subtracted || is_paired)).then_some(rate)
}

/// `1 - rate^steps`.
fn complement(rate: f64, steps: usize) -> Factor {
    let power = libm::pow(rate, steps as f64);
    let of_rate = steps as f64 * power / rate * (f64::from(rate as f32) - rate).abs();
    let of_power = if steps > 1 { f64::from(f32::EPSILON) / 2.0 } else { 0.0 };
    Factor { value: 1.0 - power, error: (of_rate + of_power) / (1.0 - power) }
}

/// The corrections of bias after some steps: each complement, its root, their reciprocals, and one's root
/// over another.
fn corrections(rates: &[f64], steps: usize) -> Vec<Factor> {
    let root = |x: &Factor| Factor { value: x.value.sqrt(), error: x.error / 2.0 };
    let over = |x: Factor, y: Factor| Factor { value: x.value / y.value, error: x.error + y.error };
    let plain: Vec<Factor> = rates.iter().map(|&rate| complement(rate, steps)).collect();
    let single: Vec<Factor> = plain.iter().copied().chain(plain.iter().map(root)).collect();
    let reciprocals = single.iter().map(|&x| over(Factor { value: 1.0, error: 0.0 }, x));
    let pairs = plain
        .iter()
        .enumerate()
        .flat_map(|(at, x)| plain[at + 1..].iter().map(move |&y| over(root(x), y)));
    single.iter().copied().chain(reciprocals).chain(pairs).collect()
}

/// Whether a number has three significant digits at most, but for the rounding of a few steps in `f64`.
fn is_short(value: f64) -> bool {
    const DIGITS: f64 = 3.0;
    /// A subtraction from 1 may have magnified those roundings some thousand times.
    const SLACK: f64 = 1e-12;
    let digits = value.abs() * libm::exp10(DIGITS - 1.0 - libm::log10(value.abs()).floor());
    (digits - digits.round()).abs() < SLACK * digits
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The relative error of the last scalar, in unit roundoffs of `f32`.
    fn error_of_last(scalars: &[f64]) -> Option<f64> {
        let error = derived_errors(scalars).remove(&scalars[scalars.len() - 1].to_bits())?;
        Some((error / f64::from(f32::EPSILON / 2.0)).round())
    }

    #[test]
    fn a_complement_has_the_error_of_its_rate() {
        assert_eq!(error_of_last(&[1.0 - 0.999]), Some(216.0));
        assert_eq!(error_of_last(&[0.999, 0.001]), Some(216.0));
    }

    #[test]
    fn a_correction_is_found_under_a_learning_rate() {
        let correction = 1.0 - 0.999f64.powi(10);
        assert_eq!(error_of_last(&[1.0 - 0.999, 3e-4 / correction]), Some(315.0));
        assert_eq!(error_of_last(&[1.0 - 0.999, correction.sqrt()]), Some(158.0));
    }

    #[test]
    fn other_scalars_have_no_such_error() {
        assert_eq!(error_of_last(&[0.001]), None);
        assert_eq!(error_of_last(&[1.0 - 0.999, 1e-8]), None);
        assert_eq!(error_of_last(&[1.0 - 0.999, 0.125f64.sqrt()]), None);
    }
}
