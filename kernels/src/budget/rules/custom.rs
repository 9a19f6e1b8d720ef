//! The error of an operation that is known only as a closure, found by trying it on nearby operands.

use super::local::{Local, Point};
use super::smooth;
use crate::budget::estimate::Estimate;
use crate::budget::precision::Precision;
use crate::budget::samples::{Entry, SAMPLE_STEP, Sheet, fill, narrowed, pointwise};
use crate::graph::custom::{Custom, Function};
use crate::random::Stream;
use crate::{HostTensor, Result, shape};
use std::sync::Arc;

/// A sound implementation is taken to be right, within a few roundings, for operands that are within
/// a few roundings.
pub(super) fn apply(
    custom: &Custom,
    operands: Vec<Arc<Estimate>>,
    to: &[usize],
    precision: &Precision,
) -> Result<Estimate> {
    let Function::OfElement(function) = &custom.0 else {
        return of_tensors(custom, &operands, to, precision);
    };
    // The user's closure stays on the test's thread, where its panic is reported.
    let precision = &Precision { sampler: precision.sampler.on_one_thread(), ..*precision };
    Ok(pointwise::map(super::array(operands), precision, |[x], precision| -> Local<1> {
        let local = smooth::probe(&**function, x, f64::NEG_INFINITY);
        let nearby = Point { variance: precision.noise(2.0 * x.value), ..x };
        let slope = smooth::probe(&**function, nearby, f64::NEG_INFINITY).slopes[0];
        let inner = if x.value.is_finite() { slope * slope * nearby.variance } else { 0.0 };
        local.plus(inner + precision.noise(4.0 * local.value)).stored()
    }))
}

/// Each sample is the closure's result for the operands with their errors in that sample.
fn of_tensors(
    custom: &Custom,
    operands: &[Arc<Estimate>],
    to: &[usize],
    precision: &Precision,
) -> Result<Estimate> {
    // It may sum along any axis, or over as many elements as it has for each result.
    let longest = |x: &Arc<Estimate>| {
        x.shape.iter().copied().fold(x.value.len() / shape::count(to).max(1), usize::max)
    };
    let roundings = (4.0 + operands.iter().map(longest).max().unwrap_or(0) as f64 / 3.0).sqrt();
    let mut signs = Stream::new(0, "custom");
    let mut run = |sample: Option<usize>| {
        let mut shaken = |x: &Estimate, flat: usize| match (x.value[flat], sample) {
            (value, Some(sample)) if value.is_finite() && !x.traits.is_integer => {
                let steps = x
                    .samples
                    .get(sample)
                    .map_or(0.0, |errors| f32::from(errors[flat]) * SAMPLE_STEP);
                let rounding =
                    precision.noise(roundings * value).sqrt().copysign(signs.unit() - 0.5);
                value + x.deviation(flat) * f64::from(steps) + rounding
            }
            (value, _) => value,
        };
        let tensor = |x: &Arc<Estimate>| {
            HostTensor::from_vec((0..x.value.len()).map(|flat| shaken(x, flat)).collect(), &x.shape)
        };
        custom.apply(&operands.iter().map(tensor).collect::<Vec<_>>(), to)
    };
    let value = run(None)?;
    let samples =
        (0..precision.sampler.count).map(|sample| run(Some(sample))).collect::<Result<Vec<_>>>()?;

    // Nothing but the samples tells an element's error, and so few may find half of it.
    const CAUTION: f64 = 2.0;
    let error = |sample: &[f64], flat: usize| CAUTION * (sample[flat] - value[flat]);
    let entry = |flat: usize| {
        let squares: f64 = samples.iter().map(|sample| error(sample, flat).powi(2)).sum();
        let own = precision.noise(roundings * value[flat]) + precision.store.variance(value[flat]);
        Entry { value: value[flat], carried: squares / samples.len() as f64, own, drift: 0.0 }
            .checked(false)
    };
    Ok(fill(to, precision, value.len(), None, |piece| {
        let mut sheet = Sheet::default();
        sheet.write(value.len(), precision, |flat| (entry(flat), f64::NAN));
        let (weights, errors) = sheet.errors(samples.len());
        for (errors, sample) in errors.zip(&samples) {
            errors
                .iter_mut()
                .enumerate()
                .for_each(|(flat, to)| *to = narrowed(error(sample, flat) * weights[flat]));
        }
        piece.commit(0, &mut sheet);
    }))
}
