//! Comparing a model's values with those of its conversion to a narrow type.

use crate::HostTensor;

/// Whether both are what a mask hides with: a number so low that only that matters. Converters make -1e4, -65504 or
/// -Inf of it.
fn are_lowest(converted: f64, plain: f64) -> bool {
    plain <= -1e8 && converted <= -5e3
}

/// `converted`, with the values of `plain` where both hide something.
pub fn lowest_alike(converted: &HostTensor, plain: &HostTensor) -> HostTensor {
    if !plain.dtype().is_float() {
        return converted.clone();
    }
    let pairs = converted.to_f64_vec().into_iter().zip(plain.to_f64_vec());
    let values = pairs.map(|(own, plain)| if are_lowest(own, plain) { plain } else { own });
    HostTensor::from_f64(values.collect(), converted.shape(), converted.dtype())
}

/// The root mean square error of `converted` over the size of `plain`. It is infinite if it has an Inf or NaN of its own.
pub fn damage(converted: &HostTensor, plain: &HostTensor) -> f64 {
    let (mut errors, mut sizes) = (0.0, f64::MIN_POSITIVE);
    for (own, plain) in converted.to_f64_vec().into_iter().zip(plain.to_f64_vec()) {
        if plain.is_finite() && !are_lowest(own, plain) {
            (errors, sizes) = (errors + (own - plain).powi(2), sizes + plain * plain);
        }
    }
    if errors.is_finite() { (errors / sizes).sqrt().min(f64::MAX) } else { f64::INFINITY }
}
