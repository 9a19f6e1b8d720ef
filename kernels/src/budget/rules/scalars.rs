//! The error of a scalar, which is rounded once for all the elements that it meets.

use crate::budget::estimate::{Deviation, Estimate};
use crate::budget::precision::{Precision, larger};
use crate::budget::samples::{SAMPLE_STEP, Sample};
use crate::graph::{Binary, Node, Op, Program};
use crate::{DType, float};
use std::collections::{HashMap, HashSet};

/// What a graph's scalars have to do with one another.
#[derive(Default)]
pub(in crate::budget) struct Scalars {
    /// By its bits, a number for each size of scalar that its dtype does not hold.
    numbers: HashMap<u64, usize>,
    /// The bits of the scalars that something is divided by.
    divisors: HashSet<u64>,
    /// Rates such as an optimiser's 0.999, whose complements are scalars of the graph.
    rates: Vec<f64>,
}

impl Scalars {
    pub fn of(program: &Program) -> Self {
        let value = |id: usize| match *program.nodes()[id].op() {
            Op::Scalar(value) => Some(value),
            _ => None,
        };
        let (mut scalars, mut values) = (Self::default(), vec![]);
        for (id, node) in program.nodes().iter().enumerate() {
            if *node.op() == Op::Binary(Binary::Div) {
                scalars.divisors.extend(value(node.operands()[1]).map(f64::to_bits));
            }
            if let Some(value) = value(id).filter(|&x| float::round(x, node.dtype()) != x) {
                let next = scalars.numbers.len() + 1;
                scalars.numbers.entry(value.abs().to_bits()).or_insert(next);
                values.push(value);
            }
        }
        let given: HashSet<u64> = values.iter().map(|value| value.to_bits()).collect();
        let rates = values.iter().filter_map(|&value| rate_of(value, &given));
        scalars.rates = rates.collect();
        scalars.rates.sort_by(f64::total_cmp);
        scalars.rates.dedup();
        scalars
    }

    /// A kernel may round any of its scalars, or not. So the samples give each one's error both signs,
    /// by the rows of a Hadamard matrix, which no two scalars can cancel throughout.
    pub fn estimate(&self, value: f64, precision: &Precision) -> Estimate {
        let (mut scalar, error) = (Estimate::exact(&[], vec![value]), self.error(value, precision));
        let row = self.numbers.get(&value.abs().to_bits()).copied().unwrap_or(0);
        let sample = |sample: usize| {
            let sign = if (row & sample).count_ones().is_multiple_of(2) { error } else { -error };
            vec![(1.0 / SAMPLE_STEP).copysign(sign as f32) as Sample]
        };
        scalar.deviation = vec![Deviation::new(error.abs())];
        scalar.samples = (0..precision.sampler.count).map(sample).collect();
        scalar
    }

    fn error(&self, value: f64, precision: &Precision) -> f64 {
        let mut error = precision.constant_error(value);
        // A division may be a product with the rounded reciprocal.
        let of_reciprocal = -precision.constant_error(1.0 / value) * value * value;
        if self.divisors.contains(&value.to_bits()) && of_reciprocal.abs() < value.abs() {
            error = larger(error, of_reciprocal);
        }
        let derived = |&rate: &f64| derived_error(value, rate, precision);
        self.rates.iter().filter_map(derived).fold(error, larger)
    }
}

/// Whether a cast ends the scaling of a 16-bit tensor by a wider one with no axes. PyTorch keeps that
/// factor wide on the CPU, and rounds it first on a GPU.
pub(super) fn ends_scaling(program: &Program, cast: &Node) -> bool {
    let operand = |node: &Node, slot: usize| &program.nodes()[node.operands()[slot]];
    let scaling = operand(cast, 0);
    if !matches!(scaling.op(), Op::Binary(Binary::Mul | Binary::Div)) {
        return false;
    }
    let (widened, factor) = (operand(scaling, 0), operand(scaling, 1));
    *widened.op() == Op::Cast
        && operand(widened, 0).dtype() == cast.dtype()
        && factor.shape().is_empty()
        && !matches!(factor.op(), Op::Scalar(_))
}

/// The rate that `complement` was formed from by `1 - rate`. Either the graph has that rate too, or the
/// subtraction shows: the rate is a short decimal, and the complement is not.
fn rate_of(complement: f64, given: &HashSet<u64>) -> Option<f64> {
    const DECIMALS: f64 = 1e6;
    let short = |x: f64| (x * DECIMALS).round() / DECIMALS;
    let rate = short(1.0 - complement);
    let is_subtracted = 1.0 - rate == complement && short(complement) != complement;
    let is_paired =
        (1.0 - rate - complement).abs() < f64::EPSILON && given.contains(&rate.to_bits());
    ((0.5..1.0).contains(&rate) && (is_subtracted || is_paired)).then_some(rate)
}

/// The error of `value` if it is `1 - rate^steps`, its root, or the reciprocal of either, and a kernel
/// forms it from the rounded rate. The subtraction makes that error far larger than its own rounding.
fn derived_error(value: f64, rate: f64, precision: &Precision) -> Option<f64> {
    /// How near to a whole number the steps must come out, which a chance value hardly does.
    const WHOLE: f64 = 1e-6;
    if precision.dtype == DType::F64 {
        return None;
    }
    [1.0, -1.0, 0.5, -0.5].into_iter().find_map(|exponent: f64| {
        let complement = libm::pow(value.abs(), 1.0 / exponent);
        let steps = libm::log1p(-complement) / libm::log(rate);
        let (whole, power) = (steps.round(), 1.0 - complement);
        let of_rate = whole * power / rate * precision.working_error(rate).abs();
        let of_power = if whole > 1.0 { precision.work.format.ulp(power) } else { 0.0 };
        (whole >= 1.0 && (steps - whole).abs() < WHOLE)
            .then(|| value * exponent * (of_rate + of_power) / complement)
    })
}
