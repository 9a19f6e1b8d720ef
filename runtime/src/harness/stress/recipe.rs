//! How the search for failing inputs regenerates one input. It chooses the scale, offset, sign,
//! number of distinct values and layout independently of each other.

use super::families;
use super::range::ValueRange;
use crate::HostTensor;
use crate::config::options::{Family, Layout};
use std::fmt;
use std::ops::RangeInclusive;
use tensor_parity_kernels::DType;
use tensor_parity_kernels::tensor::dtype;
use tensor_parity_kernels::tensor::float::FloatFormat;
use tensor_parity_kernels::tensor::random::RandomStream;

/// In any tensor that fits in memory, normally distributed values stay within `2^TAIL_POWER`
/// standard deviations of the mean.
pub(in crate::harness) const TAIL_POWER: i32 = 3;

/// New values or a new layout for one input. If any field but `layout` is set, the values become
/// `offset + z * 2^scale`, where `z` is drawn from the standard normal distribution.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::harness) struct Recipe {
    pub scale: Option<i32>,
    /// The sign and the base-2 exponent of the mean of the new values. Values beyond the dtype's
    /// range are clamped to its largest finite value.
    pub offset: Option<(Sign, i32)>,
    /// If set, all new values lie on this side of the offset.
    pub sign: Option<Sign>,
    /// If set, the input gets only this many distinct values, so that many elements are equal. With
    /// 1, every element is the offset.
    pub ties: Option<u32>,
    pub layout: Option<Layout>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::harness) enum Sign {
    Plus,
    Minus,
}

impl Sign {
    fn apply(self, size: f64) -> f64 {
        if self == Self::Minus { -size } else { size }
    }
}

/// The base-2 exponents from that of the dtype's smallest subnormal to that of the first power of
/// two above its largest finite value.
pub(in crate::harness) fn exponents(dtype: DType) -> RangeInclusive<i32> {
    let format = FloatFormat::of(dtype);
    format.quantum().log2() as i32..=format.max.log2().ceil() as i32
}

impl Recipe {
    pub fn changes_values(self) -> bool {
        Self { layout: None, ..self } != Self::default()
    }

    /// The stress families (named kinds of hard values) that are similar to the values generated
    /// here. If a test excludes one of them with `stress(except(..))`, the search for failing
    /// inputs must not use these values either.
    pub fn resembles(self, dtype: DType) -> Vec<Family> {
        let Some(hard) = dtype::stress_sizes(dtype).filter(|_| self.changes_values()) else {
            return vec![];
        };
        let (spread, offset) = (self.spread(), self.offset());
        let size = spread.max(offset.abs());
        let is_usual = (-TAIL_POWER..=TAIL_POWER).contains(&(size.log2() as i32));
        let format = FloatFormat::of(dtype);
        let likenesses = [
            (Family::LargeMean, offset > spread),
            (Family::NegativeMean, -offset > spread),
            (Family::Large, size > 1.0 && !is_usual),
            (Family::Huge, size > families::LARGE),
            (Family::Small, size < 1.0 && !is_usual),
            (Family::Tiny, size < families::SMALL),
            (Family::Subnormal, size < hard.extreme.recip()),
            (Family::Zeros, size < format.min_normal),
            (Family::Constant, self.ties.is_some()),
            (Family::LargeConstant, size > 1.0 && spread < offset.abs() * format.unit.sqrt()),
        ];
        likenesses.into_iter().filter_map(|(family, is_like)| is_like.then_some(family)).collect()
    }

    /// The standard deviation of the new values, or 0 if they are constant.
    fn spread(self) -> f64 {
        if self.ties == Some(1) { 0.0 } else { f64::from(self.scale.unwrap_or(0)).exp2() }
    }

    fn offset(self) -> f64 {
        self.offset.map_or(0.0, |(sign, power)| sign.apply(f64::from(power).exp2().min(f64::MAX)))
    }

    /// Draws new values in the shape and dtype of `tensor`. They are all finite and within `range`.
    pub(super) fn values(
        self,
        tensor: &HostTensor,
        range: ValueRange,
        mut stream: RandomStream,
    ) -> HostTensor {
        let (dtype, spread, offset) = (tensor.dtype(), self.spread(), self.offset());
        let draws = match self.ties {
            None => stream.normal(tensor.len(), 0.0, 1.0),
            Some(count) => {
                let levels = stream.normal(count as usize, 0.0, 1.0);
                (0..tensor.len()).map(|_| levels[stream.below(levels.len())]).collect()
            }
        };
        let largest = FloatFormat::of(dtype).max;
        let value = |z: f64| {
            let z = self.sign.map_or(z, |sign| sign.apply(z.abs()));
            range.confine((offset + z * spread).clamp(-largest, largest), dtype)
        };
        HostTensor::from_f64(draws.into_iter().map(value).collect(), tensor.shape(), dtype)
    }

    /// Every copy of `self` with one field unset, for finding out which properties of an input a
    /// failure needs.
    pub fn simpler(self) -> impl Iterator<Item = Self> {
        let each = [
            Self { layout: None, ..self },
            Self { ties: None, ..self },
            Self { sign: None, ..self },
            Self { offset: None, ..self },
            Self { scale: None, ..self },
        ];
        each.into_iter().filter(move |other| *other != self)
    }

    /// Parses the text that `Display` prints and `PARITY_CASE` contains, such as `below:40/ties:3`.
    pub fn parse(text: &str) -> Option<Self> {
        const MAX_TIES: u32 = 1 << 16;
        let mut recipe = Self::default();
        for part in text.split('/') {
            let (key, value) = part.split_once(':')?;
            let power = || value.parse().ok().filter(|power| exponents(DType::F64).contains(power));
            match (key, value) {
                ("scale", _) => recipe.scale = Some(power()?),
                ("above", _) => recipe.offset = Some((Sign::Plus, power()?)),
                ("below", _) => recipe.offset = Some((Sign::Minus, power()?)),
                ("sign", "plus") => recipe.sign = Some(Sign::Plus),
                ("sign", "minus") => recipe.sign = Some(Sign::Minus),
                ("ties", _) => {
                    recipe.ties = Some(value.parse().ok().filter(|n| (1..=MAX_TIES).contains(n))?)
                }
                ("layout", _) => {
                    recipe.layout = Some(*Layout::ALL.iter().find(|x| x.word() == value)?)
                }
                _ => return None,
            }
        }
        Some(recipe)
    }

    /// Describes the recipe for a report, such as "around -2^40 and constant".
    pub fn describe(self) -> String {
        let minus = |sign| if sign == Sign::Minus { "-" } else { "" };
        let parts = [
            self.offset.map(|(sign, power)| format!("around {}2^{power}", minus(sign))),
            self.scale.map(|power| format!("with a standard deviation of 2^{power}")),
            self.sign.map(|sign| {
                format!("varying only {}ward", if sign == Sign::Minus { "down" } else { "up" })
            }),
            self.ties.map(|count| {
                if count == 1 { "constant".into() } else { format!("with {count} distinct values") }
            }),
            self.layout.map(|layout| layout.to_string()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" and ")
    }
}

/// Prints the recipe as it is written in `PARITY_CASE`, such as `below:40/ties:3`. The syntax needs
/// no quoting in a shell.
impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word =
            |sign, [plus, minus]: [&'static str; 2]| if sign == Sign::Minus { minus } else { plus };
        let parts = [
            self.scale.map(|power| format!("scale:{power}")),
            self.offset.map(|(sign, power)| format!("{}:{power}", word(sign, ["above", "below"]))),
            self.sign.map(|sign| format!("sign:{}", word(sign, ["plus", "minus"]))),
            self.ties.map(|count| format!("ties:{count}")),
            self.layout.map(|layout| format!("layout:{layout}")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recipe_is_read_back_as_it_is_spelled() {
        for text in ["scale:-12/below:40/sign:minus/ties:3/layout:sliced", "above:0/sign:plus"] {
            assert_eq!(Recipe::parse(text).unwrap().to_string(), text);
        }
        for text in ["", "scale", "scale:9999", "ties:0", "sign:up", "layout:round"] {
            assert_eq!(Recipe::parse(text), None, "{text}");
        }
    }
}
