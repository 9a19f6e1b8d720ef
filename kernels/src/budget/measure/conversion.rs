//! Compares the values of a model converted to half precision with those of the original model.

use crate::HostTensor;

/// True if both are masking values, which only have to be very negative. Converters turn such a
/// value into -1e4, -65504 or -Inf.
fn are_masked(converted: f64, plain: f64) -> bool {
    plain <= -1e8 && converted <= -5e3
}

/// A copy of `converted` that has the value from `plain` wherever both have a masking value.
pub fn lowest_alike(converted: &HostTensor, plain: &HostTensor) -> HostTensor {
    if !plain.dtype().is_float() {
        return converted.clone();
    }
    let pairs = converted.to_f64_vec().into_iter().zip(plain.to_f64_vec());
    let values = pairs.map(|(own, plain)| if are_masked(own, plain) { plain } else { own });
    HostTensor::from_f64(values.collect(), converted.shape(), converted.dtype())
}

/// The relative root mean square error of `converted` against the original values `plain`, without
/// masking values. It is infinite if `converted` has an Inf or NaN where `plain` is finite.
pub fn damage(converted: &HostTensor, plain: &HostTensor) -> f64 {
    let (mut errors, mut sizes) = (0.0, f64::MIN_POSITIVE);
    for (own, plain) in converted.to_f64_vec().into_iter().zip(plain.to_f64_vec()) {
        if plain.is_finite() && !are_masked(own, plain) {
            (errors, sizes) = (errors + (own - plain).powi(2), sizes + plain * plain);
        }
    }
    if errors.is_finite() { (errors / sizes).sqrt().min(f64::MAX) } else { f64::INFINITY }
}
