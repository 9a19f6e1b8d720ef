//! `cumsum`: running sums along an axis.

use super::transform;
use crate::ops::prelude::*;
use crate::rounding::alike::ComparedPairs;
use crate::rounding::samples::{ElementEstimate, lines};
use crate::rounding::summation::{self, SumProfile};

/// The share of a running sum's rounding variance that is modelled as common to its whole row. A
/// plain loop passes each error on to all later sums, while a parallel scan rounds each sum
/// independently, so this lies between the two.
const COMMON_SHARE: f64 = 0.5;

#[derive(Clone, Copy)]
pub(crate) struct Cumsum {
    pub axis: usize,
}

impl Expr {
    /// The running sums along an axis.
    #[track_caller]
    pub fn cumsum(self, axis: isize) -> Self {
        self.to_number().apply(Op::Cumsum { axis: self.axis("cumsum", axis) }, &[])
    }
}

impl Operation for Cumsum {
    fn info(&self) -> OpInfo {
        OpInfo { name: "cumsum", class: OpClass::Combination, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let [x] = typing.exactly()?;
        x.size(self.axis)?;
        x.float_or_i64().cloned()
    }

    fn dependencies(&self, _: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(*self)
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| transform(x[0], self.axis, accumulate))
    }

    fn rounding(&self, step: &ExactStep<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let [x] = array(operands);
        Ok(errors(x, self.axis, step.precision))
    }

    fn lower_bound(&self, operands: &[Arc<Estimate>], _: &TensorType) -> Option<f64> {
        operands[0].nonneg_bound()
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        if to.shape[self.axis] == 1 {
            return Ok(g.map_with(ScalarFunction::Add, operands[0], 0.0));
        }
        Ok(g.push(PrimitiveKind::Scan(self.axis), operands, &to.shape, dtype::working(to.dtype)))
    }

    fn gradient(&self, &GradientStep { dy, .. }: &GradientStep<'_>) -> Option<Expr> {
        let axis = self.axis as isize;
        Some(dy.flipped(axis).cumsum(axis).flipped(axis))
    }

    fn sums(&self, shapes: &[&[usize]]) -> Option<Sums> {
        Some(Sums::OfElements(shapes[0][self.axis]))
    }
}

impl Dependencies for Cumsum {
    fn sources(&self, element: &OutputElement<'_>) -> Vec<OperandElement> {
        element.line(0, self.axis, element.index[self.axis] + 1).collect()
    }

    fn mixed_axes(&self, _: usize, _: usize) -> MixedAxes<'_> {
        MixedAxes::Axes(self.axis..self.axis + 1)
    }

    fn batch_axis(&self, batch: &BatchedOperands<'_>) -> Option<usize> {
        ReadsAlongAxis(self.axis).batch_axis(batch)
    }
}

fn accumulate<T: Real>(line: &mut [T]) {
    let mut total = T::ZERO;
    for x in line {
        total = total + *x;
        *x = total;
    }
}

/// The exact running sums along `axis`, and their rounding errors. Each result gets the errors of a
/// sum of all terms up to its position.
fn errors(x: Arc<Estimate>, axis: usize, precision: &NodePrecision) -> Estimate {
    let (len, accumulator) = (x.shape[axis], &precision.accumulator);
    lines::map(x, (axis, len), precision, &|line, response| {
        let finite = line.value.iter().take_while(|x| x.is_finite()).count();
        let whole =
            SumProfile::new(&line.value[..finite], &ComparedPairs::new(finite), accumulator);
        let mut prefix = SumProfile { alike: whole.alike, ..SumProfile::default() };
        let (mut inherited, mut grid) = (0.0, f64::INFINITY);
        (response.statistics[0].value, response.statistics[0].noise) = (whole.sum, 1.0);
        for (i, &term) in line.value.iter().enumerate() {
            prefix.len += 1.0;
            prefix.sum += term;
            prefix.squares += term * term;
            prefix.partials += prefix.sum * prefix.sum;
            if term.abs() <= accumulator.format.ulp(prefix.sum) / 2.0 {
                prefix.absorbed += term;
            }
            grid = grid.min(summation::grid([term], 0.0));
            inherited += line.variance(i);

            let bound = (prefix.len * prefix.squares).sqrt();
            // Integer sums are exact. So are those of error-free terms that are all multiples of a
            // power of two (`grid`), as long as the accumulator can represent the largest partial
            // sum.
            let is_lossless = !precision.dtype.is_float()
                || inherited == 0.0 && summation::is_lossless(grid, bound, accumulator);
            let mut entry = ElementEstimate { value: prefix.sum, ..ElementEstimate::default() };
            if !is_lossless {
                entry = prefix.errors(accumulator).added_to(entry);
            }
            let shared = COMMON_SHARE * entry.own;
            (entry.carried, entry.own) = (entry.carried + inherited + shared, entry.own - shared);
            if !(is_lossless && precision.store.represents(prefix.sum)) {
                entry.own += precision.store.variance(prefix.sum);
            }
            response.statistics[0].effects.push(shared.sqrt());
            response.push(entry.unbounded_if(inherited == f64::INFINITY));
        }
        response.is_running = true;
    })
}
