//! Measures how a compiled output differs from the eager one, and which is closer to the f64 result.

use serde::Serialize;
use std::cmp::Ordering;
use tensor_parity::HostTensor;

/// One output of a call.
#[derive(Clone, Serialize)]
pub struct Difference {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<usize>,
    /// The number of elements in which the two differ. All NaNs count as one value.
    pub differing: usize,
    /// The largest difference between two finite elements.
    pub largest: f64,
    pub compiled: Accuracy,
    pub eager: Accuracy,
    pub closer: Closer,
}

/// The errors of one result. Fields are compared in order, so a wrong Inf or NaN outweighs any error.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize)]
pub struct Accuracy {
    /// The number of elements that differ from the f64 result where either is Inf or NaN.
    pub wrong_nonfinite: usize,
    /// The root mean square error of the other elements.
    pub rms_error: f64,
}

/// Which result is closer to the f64 result.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Closer {
    Compiled,
    Eager,
    Neither,
}

impl Difference {
    pub fn new(
        name: String,
        compiled: &HostTensor,
        eager: &HostTensor,
        exact: &HostTensor,
    ) -> Self {
        let (dtype, shape) = (eager.dtype().to_string(), eager.shape().to_vec());
        let [compiled, eager, exact] = [compiled, eager, exact].map(HostTensor::to_f64_vec);
        let (distances, nonfinite) = distances(&compiled, &eager);
        let (compiled, eager) = (Accuracy::of(&compiled, &exact), Accuracy::of(&eager, &exact));
        let closer = match compiled.partial_cmp(&eager) {
            Some(Ordering::Less) => Closer::Compiled,
            Some(Ordering::Greater) => Closer::Eager,
            _ => Closer::Neither,
        };
        let (differing, largest) =
            (distances.len() + nonfinite, distances.into_iter().fold(0.0, f64::max));
        Self { name, dtype, shape, differing, largest, compiled, eager, closer }
    }
}

impl Accuracy {
    fn of(values: &[f64], exact: &[f64]) -> Self {
        let (errors, wrong_nonfinite) = distances(values, exact);
        let rms_error =
            errors.into_iter().fold(0.0, f64::hypot) / (values.len().max(1) as f64).sqrt();
        Self { wrong_nonfinite, rms_error }
    }
}

/// The distances of the finite pairs that differ, and the number of the other pairs that differ.
fn distances(a: &[f64], b: &[f64]) -> (Vec<f64>, usize) {
    let unequal = a.iter().zip(b).filter(|(a, b)| a != b && !(a.is_nan() && b.is_nan()));
    let (finite, others): (Vec<_>, Vec<_>) =
        unequal.map(|(a, b)| (a - b).abs()).partition(|x| x.is_finite());
    (finite, others.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn difference(compiled: [f64; 4], eager: [f64; 4], exact: [f64; 4]) -> Difference {
        let [compiled, eager, exact] =
            [compiled, eager, exact].map(|x| HostTensor::from_vec(x.to_vec(), [4]));
        Difference::new(String::new(), &compiled, &eager, &exact)
    }

    #[test]
    fn equal_infinities_and_nans_do_not_differ() {
        let with = |x| [f64::NAN, f64::INFINITY, 1.0, x];
        let found = difference(with(3.0), with(6.0), with(2.0));
        assert_eq!((found.differing, found.largest), (1, 3.0));
        assert_eq!((found.compiled.rms_error, found.eager.rms_error), (0.5, 2.0));
        assert!(found.closer == Closer::Compiled);
    }

    #[test]
    fn a_wrong_nan_outweighs_any_error() {
        let found = difference([f64::NAN, 0.0, 0.0, 0.0], [1e9; 4], [0.0; 4]);
        assert_eq!((found.differing, found.compiled.wrong_nonfinite), (4, 1));
        assert!(found.closer == Closer::Eager);
    }
}
