//! Sums and dot products in a fixed order that uses vectors.
//!
//! The compiler vectorises a loop over separate partial sums only sometimes, so the AVX version is
//! written out. It adds in the same order as the portable one.

use super::simd;

macro_rules! dot {
    ($(#[$doc:meta])* $name:ident: $float:ty, $width:literal, $load:ident, $mul:ident, $add:ident) => {
        $(#[$doc])*
        pub(crate) fn $name(a: &[$float], b: &[$float]) -> $float {
            /// Two vectors of partial sums hide most of the latency of an addition.
            type Lanes = [[$float; $width]; 2];
            type Group = [$float; 2 * $width];

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2")]
            fn with_avx(a: &[Group], b: &[Group]) -> Lanes {
                use std::arch::x86_64::{$add, $load, $mul};
                // SAFETY: half of a group has as many elements as a vector.
                let half = |group: &Group, i: usize| unsafe { $load(group[i * $width..].as_ptr()) };
                let mut sums = [half(&[0.0; _], 0); 2];
                for (a, b) in a.iter().zip(b) {
                    sums[0] = $add(sums[0], $mul(half(a, 0), half(b, 0)));
                    sums[1] = $add(sums[1], $mul(half(a, 1), half(b, 1)));
                }
                // SAFETY: the types have the same size, and any bits are valid floats.
                unsafe { std::mem::transmute::<[_; 2], Lanes>(sums) }
            }

            fn lanes(a: &[Group], b: &[Group]) -> Lanes {
                #[cfg(target_arch = "x86_64")]
                if simd::has_fma() {
                    // SAFETY: on x86-64, `has_fma` has found AVX2.
                    return unsafe { with_avx(a, b) };
                }
                let mut sums = Lanes::default();
                for (a, b) in a.iter().zip(b) {
                    let terms = sums.as_flattened_mut().iter_mut().zip(a).zip(b);
                    terms.for_each(|((sum, a), b)| *sum += a * b);
                }
                sums
            }

            let len = a.len().min(b.len());
            let ((a, last_a), (b, last_b)) = (a[..len].as_chunks(), b[..len].as_chunks());
            let [mut sums, more] = lanes(a, b);
            sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
            let quarter = |i: usize| if $width > 4 { sums[i] + sums[(i + 4) % $width] } else { sums[i] };
            let whole = (quarter(0) + quarter(2)) + (quarter(1) + quarter(3));
            last_a.iter().zip(last_b).fold(whole, |sum, (a, b)| sum + a * b)
        }
    };
}

dot! {
    /// The sum of the products of the elements that both slices have.
    dot: f64, 4, _mm256_loadu_pd, _mm256_mul_pd, _mm256_add_pd
}

dot! {
    /// Like [`dot`], in `f32`.
    dot_f32: f32, 8, _mm256_loadu_ps, _mm256_mul_ps, _mm256_add_ps
}

/// The sum of the squared `values` with each of two sets of `weights`.
pub(crate) fn weighted_squares(values: &[f32], weights: [&[f32]; 2]) -> [f32; 2] {
    const LANES: usize = 16;
    let [(groups, rest), (a, last_a), (b, last_b)] =
        [values, weights[0], weights[1]].map(|x| x[..values.len()].as_chunks::<LANES>());
    let lanes = simd::vectorised(
        #[inline(always)]
        || {
            let mut sums = [[0.0; LANES]; 2];
            for ((group, a), b) in groups.iter().zip(a).zip(b) {
                for (sums, weights) in sums.iter_mut().zip([a, b]) {
                    (0..LANES).for_each(|i| sums[i] += weights[i] * (group[i] * group[i]));
                }
            }
            sums
        },
    );
    [(&lanes[0], last_a), (&lanes[1], last_b)].map(|(lanes, last)| {
        rest.iter().zip(last).fold(total_f32(lanes), |sum, (x, weight)| sum + weight * (x * x))
    })
}

/// The number of terms that are summed at a time. They stay in the L1 cache.
const RUN: usize = 256;

pub(crate) fn total(values: &[f64]) -> f64 {
    values.chunks(RUN).map(|run| dot(run, &[1.0; RUN])).fold(0.0, |sum, more| sum + more)
}

pub(crate) fn total_f32(values: &[f32]) -> f32 {
    values.chunks(RUN).map(|run| dot_f32(run, &[1.0; RUN])).fold(0.0, |sum, more| sum + more)
}

/// The sum of `term` over `values`.
#[inline(always)]
pub(crate) fn total_of<T: Copy>(values: &[T], term: impl Fn(T) -> f64) -> f64 {
    let (mut terms, mut sum) = ([0.0; RUN], 0.0);
    for run in values.chunks(RUN) {
        simd::vectorised(
            #[inline(always)]
            || terms.iter_mut().zip(run).for_each(|(to, &x)| *to = term(x)),
        );
        sum += total(&terms[..run.len()]);
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_of_any_length_have_every_term() {
        for len in [0, 1, 7, 8, 9, 16, 33, RUN + 1] {
            let (values, sum) = (Vec::from_iter((1..=len).map(|x| x as f64)), len * (len + 1) / 2);
            let narrow = Vec::from_iter(values.iter().map(|&x| x as f32));
            assert_eq!([total(&values), total_f32(&narrow).into()], [sum as f64; 2]);
            assert_eq!(dot(&values, &values), total_of(&values, |x| x * x));
            let squares = weighted_squares(&narrow, [&vec![1.0; len], &vec![0.5; len]]);
            assert_eq!(squares.map(f64::from), [1.0, 0.5].map(|x| x * dot(&values, &values)));
        }
    }
}
