//! How far a tensor is from a reference, whatever the tolerance.

use super::{pieces, with_values};
use crate::HostTensor;
use crate::host::{simd, sums, threads};
use crate::tensor::float::{FloatClass, FloatFormat};
use crate::tensor::raw;

/// How far a tensor is from a reference, over the elements that are finite in both.
#[derive(Clone, Copy, Debug, Default)]
pub struct TensorDistance {
    /// The largest absolute difference.
    pub max: f64,
    /// The root mean square of the differences.
    pub rms: f64,
    /// The largest absolute difference, in ulps of the reference's element.
    pub max_ulp: f64,
    /// The mean signed difference in ulps. It is positive for a bias away from zero.
    pub mean_ulp: f64,
    /// Counts of all elements by `FloatClass`, indexed as `[reference's class][tensor's class]`.
    pub classes: [[usize; 4]; 4],
}

/// The distance of `tensor` from `reference`, with ulps taken in `format`.
pub fn distance(
    tensor: &HostTensor,
    reference: &HostTensor,
    format: FloatFormat,
    threads: usize,
) -> TensorDistance {
    let (tensors, all) = ([tensor, reference].map(raw::dense), 0..tensor.len());
    let pieces = pieces(&[all]);
    let of_piece = |at: usize| with_values(&tensors, &pieces[at], |x, y| totals(x, y, format));
    let mut distance = TensorDistance::default();
    for more in threads::map(threads, pieces.len(), of_piece) {
        (distance.max, distance.max_ulp) =
            (distance.max.max(more.max), distance.max_ulp.max(more.max_ulp));
        distance.rms += more.rms;
        distance.mean_ulp += more.mean_ulp;
        let counts = distance.classes.as_flattened_mut().iter_mut();
        counts.zip(more.classes.as_flattened()).for_each(|(count, more)| *count += more);
    }
    let count = distance.classes[0][0].max(1) as f64;
    TensorDistance {
        rms: (distance.rms / count).sqrt(),
        mean_ulp: distance.mean_ulp / count,
        ..distance
    }
}

/// The distance of some elements, with sums in place of the two means. It overwrites its operands.
fn totals(values: &mut [f64], reference: &mut [f64], format: FloatFormat) -> TensorDistance {
    let mut classes = [[0; 4]; 4];
    let [max, max_ulp] = simd::vectorised(
        #[inline(always)]
        || {
            let pairs = || values.iter().zip(&*reference);
            match pairs().fold(true, |all, (x, y)| all & x.is_finite() & y.is_finite()) {
                true => classes[0][0] = values.len(),
                false => pairs().for_each(|(&x, &y)| {
                    classes[FloatClass::of(y) as usize][FloatClass::of(x) as usize] += 1;
                }),
            }
            // Magnitudes sort like their bits, and a maximum of integers vectorises.
            let (mut max, mut max_ulp) = (0, 0);
            for (value, wanted) in values.iter_mut().zip(&mut *reference) {
                let are_finite = value.is_finite() & wanted.is_finite();
                let gap = if are_finite { *value - *wanted } else { 0.0 };
                let ulps = gap / format.ulp(*wanted).copysign(*wanted);
                (max, max_ulp) = (max.max(gap.abs().to_bits()), max_ulp.max(ulps.abs().to_bits()));
                (*value, *wanted) = (gap, ulps);
            }
            [max, max_ulp].map(f64::from_bits)
        },
    );
    let (rms, mean_ulp) = (sums::dot(values, values), sums::total(reference));
    TensorDistance { max, rms, max_ulp, mean_ulp, classes }
}
