//! How far a correct kernel's output may be from the exact result, in standard deviations.

use crate::tensor::elementary::log;

/// The probability that a correct output has an element beyond its limit, if its errors are normal
/// and as large as the budget allows.
pub(crate) const FALSE_ALARM: f64 = 1e-6;

/// The limit on the root mean square (RMS) of a kernel's errors if they are many and independent,
/// as a multiple of the RMS of the simulated errors. Real roundings have about 0.85 of the budget's
/// standard deviation, and at the very worst 1.15.
const MANY_ERRORS: f64 = 1.15;
/// Added to the factor [`MANY_ERRORS`] in the limit on the RMS error, where the whole error comes
/// from a single rounding. It lets a kernel round twice more than the model expects.
const ONE_ROUNDING: f64 = 0.35;
/// The RMS of a few errors varies more than that of many, so its limit grows with `spread`, which
/// is `1 / sqrt(n)` for `n` independent errors. With these coefficients of `spread` and `spread^2`,
/// the limit follows the quantile of the chi-squared distribution at [`FALSE_ALARM`], up to 5.4 for
/// a single error.
const PER_SPREAD: [f64; 2] = [1.5, 2.7];

/// How many standard deviations any one of `count` elements may be off. The limit grows slowly,
/// from 5.4 for one element to 7.7 for four million.
pub fn per_element(count: usize) -> f64 {
    (2.0 * log(2.0 * count.max(1) as f64 / FALSE_ALARM)).sqrt()
}

/// The root mean square (RMS) of a tensor's simulated errors, in standard deviations, and how much
/// it varies from one simulated run to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RmsSpread {
    /// The typical RMS. It is below 1 where the elements' standard deviations are overestimates.
    pub typical: f64,
    /// `1 / sqrt(n)` for `n` effectively independent errors: 1 if all elements share one error.
    pub spread: f64,
    /// The RMS in the first simulated run, which rounds as the real format does and so shows
    /// systematic errors.
    pub as_rounded: f64,
}

impl RmsSpread {
    /// The limit on a kernel's RMS error. `last_rounding` is the share of the variance that comes
    /// from the tensor's last rounding.
    pub fn limit(self, last_rounding: f64) -> f64 {
        let by_chance = self.spread * (PER_SPREAD[0] + PER_SPREAD[1] * self.spread);
        let limit = self.typical * (MANY_ERRORS + ONE_ROUNDING * last_rounding + by_chance);
        limit.max(MANY_ERRORS * self.as_rounded)
    }
}

/// One figure for each of the two ways in which a tensor's errors are averaged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Averages<T> {
    /// Each error is divided by its own standard deviation, so a small element counts as much as a
    /// large one.
    pub normalised: T,
    /// The errors are averaged as they are, so elements with large standard deviations count most.
    pub raw: T,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_are_the_documented_ones() {
        let rounded = |x: f64| (x * 100.0).round() / 100.0;
        assert_eq!([0, 1, 100, 4_000_000].map(per_element).map(rounded), [5.39, 5.39, 6.18, 7.71]);
        let limit = |typical, spread, last| {
            rounded(RmsSpread { typical, spread, as_rounded: 0.0 }.limit(last))
        };
        assert_eq!(
            [limit(1.0, 0.0, 0.0), limit(1.0, 0.0, 1.0), limit(2.0, 0.0, 1.0)],
            [1.15, 1.5, 3.0]
        );
        assert_eq!([limit(1.0, 0.2, 0.0), limit(1.0, 1.0, 0.0)], [1.56, 5.35]);
        assert_eq!(
            rounded(RmsSpread { typical: 1.0, spread: 0.0, as_rounded: 2.0 }.limit(1.0)),
            2.3
        );
    }
}
