//! The error of an operation that is known only as a closure, found by trying it on nearby operands.

use super::estimate::Estimate;
use super::local::Point;
use super::pointwise::map;
use super::precision::Precision;
use super::reduce::checked;
use super::smooth;
use crate::graph::custom::{Custom, Function};
use crate::random::Stream;
use crate::{HostTensor, Result, shape};

/// How many nearby operands a function of whole tensors is tried on.
const TRIALS: usize = 12;

/// A sound implementation is taken to be right, within a few roundings, for operands that are within
/// a few roundings.
pub(super) fn apply(
    custom: &Custom,
    operands: &[&Estimate],
    to: &[usize],
    precision: &Precision,
) -> Result<Estimate> {
    if let Function::OfElement(function) = &custom.0 {
        // The user's closure stays on the test's thread, where its panic is reported.
        let precision = &Precision { threads: 1, ..*precision };
        return Ok(map([operands[0]], precision, |[x], precision| {
            let local = smooth::probe(&**function, x, f64::NEG_INFINITY);
            let nearby = Point { variance: precision.noise(2.0 * x.value), ..x };
            let slope = smooth::probe(&**function, nearby, f64::NEG_INFINITY).slopes[0];
            let inner = if x.value.is_finite() { slope * slope * nearby.variance } else { 0.0 };
            local.plus(inner + precision.noise(4.0 * local.value)).stored(precision)
        }));
    }
    // It may sum along any axis, or over as many elements as it has for each result.
    let longest = |x: &&Estimate| {
        x.shape.iter().copied().fold(x.value.len() / shape::count(to).max(1), usize::max)
    };
    let roundings = (4.0 + operands.iter().map(longest).max().unwrap_or(0) as f64).sqrt();
    let mut signs = Stream::new(0, "custom");
    let mut run = |is_shaken: bool| {
        let mut shaken = |x: &Estimate, (flat, &value): (usize, &f64)| match value.is_finite()
            && is_shaken
            && !x.is_integer
        {
            true => {
                value
                    + (x.variance(flat) + precision.noise(roundings * value))
                        .sqrt()
                        .copysign(signs.unit() - 0.5)
            }
            false => value,
        };
        let mut tensor = |x: &&Estimate| {
            HostTensor::from_vec(
                x.value.iter().enumerate().map(|element| shaken(x, element)).collect(),
                &x.shape,
            )
        };
        custom.apply(&operands.iter().map(&mut tensor).collect::<Vec<_>>(), to)
    };
    let value = run(false)?;
    let mut moved = vec![0.0; value.len()];
    for _ in 0..TRIALS {
        moved
            .iter_mut()
            .zip(run(true)?)
            .zip(&value)
            .for_each(|((sum, other), value)| *sum += (other - value).powi(2));
    }
    // So few trials may find half the true deviation.
    let variance = |(&value, moved): (&f64, f64)| {
        let own = precision.noise(roundings * value) + precision.store.variance(value);
        checked(value, 4.0 * moved / TRIALS as f64 + own, false)
    };
    let variance = value.iter().zip(moved).map(variance).collect();
    Ok(Estimate {
        spread: operands.iter().map(|x| x.spread).fold(0.0, f64::max),
        ..Estimate::new(to, value, variance)
    })
}
