//! Random numbers that are the same on every platform and in every release.
//!
//! Users keep seeds to replay failures, so the output for a seed must never change. The code uses
//! only operations that IEEE 754 defines exactly, which rules out the platform's `ln`.

use crate::host::{pages, simd};
use rand_pcg::Pcg64;
use rand_pcg::rand_core::Rng;

/// A stream of random numbers, fixed by a seed and a name.
pub struct RandomStream(Pcg64);

impl RandomStream {
    /// The stream for this seed and name.
    pub fn new(seed: u64, name: &str) -> Self {
        // The FNV-1a hash of the name.
        let key = name.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
        });
        let (high, low) = (scramble(seed), scramble(key ^ scramble(seed)));
        Self(Pcg64::new(u128::from(high) << 64 | u128::from(low), scramble(key).into()))
    }

    /// Uniform in `[0, 1)`.
    #[inline]
    pub fn unit(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Uniform in `0..bound`.
    #[inline]
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.0.next_u64()) * bound as u128) >> 64) as usize
    }

    /// `count` values, uniform in `[low, high)`.
    pub fn uniform(&mut self, count: usize, low: f64, high: f64) -> Vec<f64> {
        (0..count).map(|_| low + (high - low) * self.unit()).collect()
    }

    /// `count` integers, uniform in `0..bound`.
    pub fn integers(&mut self, count: usize, bound: usize) -> Vec<f64> {
        (0..count).map(|_| self.below(bound) as f64).collect()
    }

    /// `count` values, each 1 with the given probability and otherwise 0.
    pub fn flags(&mut self, count: usize, probability: f64) -> Vec<f64> {
        (0..count).map(|_| f64::from(self.unit() < probability)).collect()
    }

    /// `count` normally distributed values, by Marsaglia's polar method. `deviation` is their
    /// standard deviation.
    pub fn normal(&mut self, count: usize, mean: f64, deviation: f64) -> Vec<f64> {
        /// Points are drawn in batches of this size, so that the logarithms and square roots
        /// vectorise.
        const POINTS: usize = 256;
        let mut values = pages::zeros(count.next_multiple_of(2));
        for points in values.as_chunks_mut::<2>().0.chunks_mut(POINTS) {
            let (mut scales, mut kept) = ([0.0; POINTS], 0);
            while kept < points.len() {
                let (x, y) = (2.0 * self.unit() - 1.0, 2.0 * self.unit() - 1.0);
                let square = x * x + y * y;
                (points[kept], scales[kept]) = ([x, y], square);
                kept += usize::from((square > 0.0) & (square < 1.0));
            }
            simd::vectorised(
                #[inline(always)]
                || scales[..kept].iter_mut().for_each(|x| *x = (-2.0 * ln(*x) / *x).sqrt()),
            );
            for (point, scale) in points.iter_mut().zip(scales) {
                *point = point.map(|z| mean + deviation * (z * scale));
            }
        }
        values.truncate(count);
        values
    }
}

/// SplitMix64's output function: nearby inputs give unrelated outputs.
pub(crate) const fn scramble(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// The natural logarithm of a positive normal float. With `x = m * 2^e` and `m` near 1, it sums the
/// series of `ln(m) = 2 atanh((m - 1) / (m + 1))`.
#[inline(always)]
fn ln(x: f64) -> f64 {
    use std::f64::consts::{FRAC_1_SQRT_2, LN_2};
    let exponent = (x.to_bits() as i64 - FRAC_1_SQRT_2.to_bits() as i64) >> 52;
    let mantissa = f64::from_bits((x.to_bits() as i64 - (exponent << 52)) as u64);
    let t = (mantissa - 1.0) / (mantissa + 1.0);
    let series = (0..11).rev().fold(0.0, |sum, k| sum * (t * t) + 1.0 / f64::from(2 * k + 1));
    f64::from(exponent as i32) * LN_2 + 2.0 * t * series
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_portable_logarithm_is_accurate() {
        for x in RandomStream::new(0, "x").uniform(10_000, 0.0, 1.0).into_iter().map(|x| x.powi(5))
        {
            approx::assert_relative_eq!(ln(x), x.ln(), max_relative = 1e-15);
        }
    }

    #[test]
    fn normal_values_have_normal_moments() {
        let values = RandomStream::new(1, "x").normal(400_000, 0.0, 1.0);
        for (power, expected) in [(1, 0.0), (2, 1.0), (3, 0.0), (4, 3.0)] {
            let moment = values.iter().map(|x| x.powi(power)).sum::<f64>() / values.len() as f64;
            approx::assert_abs_diff_eq!(moment, expected, epsilon = 0.015 * f64::from(power));
        }
    }
}
