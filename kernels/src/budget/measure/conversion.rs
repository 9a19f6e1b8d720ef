//! Compares the values of a model converted to half precision with those of the original model.

use crate::HostTensor;

/// True if both are masking values, as in an attention mask, which only have to be very negative. A
/// conversion to half precision turns such a value into -1e4, -65504 or -Inf.
fn are_masked(converted: f64, original: f64) -> bool {
    original <= -1e8 && converted <= -5e3
}

/// A copy of `converted` that has the value from `original` wherever both are very negative, as in
/// an attention mask. Converting a model to half precision changes such values harmlessly.
pub fn restore_masks(converted: &HostTensor, original: &HostTensor) -> HostTensor {
    if !original.dtype().is_float() {
        return converted.clone();
    }
    let pairs = converted.to_f64_vec().into_iter().zip(original.to_f64_vec());
    let values = pairs.map(|(x, original)| if are_masked(x, original) { original } else { x });
    HostTensor::from_f64(values.collect(), converted.shape(), converted.dtype())
}

/// The relative root mean square error of `converted` against `original`, without the very negative
/// values of masks. It is infinite if `converted` has an Inf or NaN where `original` is finite.
pub fn relative_rms(converted: &HostTensor, original: &HostTensor) -> f64 {
    let (mut errors, mut sizes) = (0.0, f64::MIN_POSITIVE);
    for (value, original) in converted.to_f64_vec().into_iter().zip(original.to_f64_vec()) {
        if original.is_finite() && !are_masked(value, original) {
            (errors, sizes) = (errors + (value - original).powi(2), sizes + original * original);
        }
    }
    if errors.is_finite() { (errors / sizes).sqrt().min(f64::MAX) } else { f64::INFINITY }
}
