//! The error of a scalar, which is rounded once for all the elements that it meets.

use super::rates;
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
    /// By its bits, the relative error of a scalar that a kernel may form from a rounded rate.
    derived: HashMap<u64, f64>,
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
        scalars.derived = rates::derived_errors(&values);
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
        let derived = self.derived.get(&value.to_bits()).filter(|_| precision.dtype != DType::F64);
        larger(error, derived.map_or(0.0, |relative| relative * value))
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
