//! How far a sound result may be from exact, in deviations.

/// The chance that a sound tensor has an element beyond the limit, if its errors were normal and as
/// large as the budget allows.
pub(crate) const FALSE_ALARM: f64 = 1e-6;

/// The limit of the root mean square of many independent errors, over the samples'. Real roundings have
/// about 0.85 of the budget's deviation, and at the very worst 1.15.
const MANY_ERRORS: f64 = 1.15;
/// What is added to that where the error is that of one rounding. It leaves room for two more.
const ONE_ROUNDING: f64 = 0.35;
/// What is added per spread and per its square. With these the limit follows the chi-squared
/// distribution's at the chance above, up to 5.4 for one error.
const PER_SPREAD: [f64; 2] = [1.5, 2.7];

/// How many deviations one of `count` elements may be off. It grows slowly, from 5.4 for one element
/// to 7.7 for four million.
pub fn of_element(count: usize) -> f64 {
    (2.0 * libm::log(2.0 * count.max(1) as f64 / FALSE_ALARM)).sqrt()
}

/// How large a root mean square of errors, in deviations, is in the samples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RmsSpread {
    /// Its usual size. It is below 1 where the elements' deviations are on the safe side.
    pub typical: f64,
    /// One over the root of the number of independent errors: 1 if all elements err together.
    pub spread: f64,
    /// Its size in the sample that rounds as the format does, which shows errors that are no matter of chance.
    pub as_rounded: f64,
}

impl RmsSpread {
    /// The limit of that root mean square, if the last rounding has this share of the variance.
    pub fn limit(self, last_rounding: f64) -> f64 {
        let by_chance = self.spread * (PER_SPREAD[0] + PER_SPREAD[1] * self.spread);
        let limit = self.typical * (MANY_ERRORS + ONE_ROUNDING * last_rounding + by_chance);
        limit.max(MANY_ERRORS * self.as_rounded)
    }
}

/// A figure for each of the two ways to average a tensor's errors.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Averages<T> {
    /// Each error is divided by its own deviation, so a small element counts as much as a large one.
    pub even: T,
    /// The errors are taken as they are, so those with large deviations count most.
    pub plain: T,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_are_the_documented_ones() {
        let rounded = |x: f64| (x * 100.0).round() / 100.0;
        assert_eq!([0, 1, 100, 4_000_000].map(of_element).map(rounded), [5.39, 5.39, 6.18, 7.71]);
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
