//! Small kernels with the faults that real kernels have. Each fault must be caught for the right
//! reason, and the corrected kernel must pass under the same options.

mod conformance;
mod crashes;
mod cuda;
mod cuda_language;
mod device;
mod layouts;
mod memory;
mod neighbours;
mod precision;
mod sizes;
mod values;

use tensor_parity::prelude::*;

/// Input `x` with `change` applied to each of its rows.
fn by_row(inputs: &Inputs, change: impl Fn(&mut [f32])) -> HostTensor {
    let x = &inputs["x"];
    let mut values = x.to_f32_vec();
    values.chunks_mut(x.shape()[x.shape().len() - 1]).for_each(change);
    HostTensor::from_f32(values, x.shape(), x.dtype())
}

/// Input `x` with `function` applied to each element.
fn by_element(inputs: &Inputs, function: impl Fn(f32) -> f32) -> HostTensor {
    by_row(inputs, |row| row.iter_mut().for_each(|x| *x = function(*x)))
}

/// Applies `reduce` to each row of the matrix `x`.
fn of_rows(inputs: &Inputs, reduce: impl Fn(&[f32]) -> f32) -> HostTensor {
    let x = &inputs["x"];
    let values = x.to_f32_vec().chunks(x.shape()[1]).map(reduce).collect();
    HostTensor::from_f32(values, [x.shape()[0]], x.dtype())
}

/// The larger value, or NaN if either is.
fn larger(a: f32, b: f32) -> f32 {
    if a >= b || a.is_nan() { a } else { b }
}

/// Declares a module with a faulty kernel, its corrected form, and the tests of both. They share
/// one body, in which the constant `FAULTY` tells them apart. The faulty kernel must get the
/// verdict after `fails with`, and its report must contain each string after `saying`.
macro_rules! exhibit {
    (
        $(#[$doc:meta])*
        $name:ident($($option:tt)*) $list:ident fails with $verdict:ident, saying [$($words:literal),*];
        graph($($parameter:tt)*) $graph:block
        kernel($inputs:ident) -> $output:ty $kernel:block
    ) => {
        $(#[$doc])*
        mod $name {
            use super::*;

            #[parity_test(variants(), $list(faulty(should_fail = $verdict), corrected), $($option)*)]
            fn kernel($($parameter)*) -> Expr $graph

            #[allow(unused_variables, reason = "a launch may not depend on its inputs")]
            fn run<const FAULTY: bool>($inputs: &Inputs) -> $output $kernel

            fn faulty(inputs: &Inputs) -> $output {
                run::<true>(inputs)
            }

            fn corrected(inputs: &Inputs) -> $output {
                run::<false>(inputs)
            }

            #[test]
            fn reason() {
                $crate::reports::says(module_path!(), stringify!($list) == "cuda_kernels", &[$($words),*]);
            }
        }
    };
}
use exhibit;

#[path = "../support/reports.rs"]
mod reports;
