//! `layer_norm` and `rms_norm`.

use super::centered::{CenteredErrors, mean_square, moments};
use super::sum::mean_of;
use super::transform;
use crate::ops::elementwise::scale_and_shift;
use crate::ops::prelude::*;
use crate::rounding::accuracy::FUNCTION;
use crate::rounding::alike::ComparedPairs;
use crate::rounding::precision::larger;
use crate::rounding::samples::{ElementEstimate, lines};

/// Errors in a norm's input add to its mean square, and so shrink the results by 0.5 times their
/// share of it. In a short row they can also turn the direction of the whole row. To cover that,
/// the factor 0.5 is raised by this constant divided by the row's length.
const SHORT_LINE: f64 = 2.0;

pub(crate) struct Norm {
    pub centered: bool,
    pub eps: f64,
    pub weight: bool,
    pub bias: bool,
}

impl Expr {
    /// `(x - mean) / sqrt(variance + eps) * weight + bias` over the last axis, with the population
    /// variance. The weight and the bias may be `None`.
    #[track_caller]
    pub fn layer_norm(
        self,
        weight: impl Into<Option<Self>>,
        bias: impl Into<Option<Self>>,
        eps: f64,
    ) -> Self {
        self.norm(true, weight.into(), bias.into(), eps)
    }

    /// `x / sqrt(mean(x^2) + eps) * weight` over the last axis. The weight may be `None`.
    #[track_caller]
    pub fn rms_norm(self, weight: impl Into<Option<Self>>, eps: f64) -> Self {
        self.norm(false, weight.into(), None, eps)
    }

    #[track_caller]
    fn norm(self, centered: bool, weight: Option<Self>, bias: Option<Self>, eps: f64) -> Self {
        let op = Op::Norm { centered, eps, weight: weight.is_some(), bias: bias.is_some() };
        let operands = floats([Some(self), weight, bias]);
        operands[0].apply(op, &operands[1..])
    }
}

impl Operation for Norm {
    fn info(&self) -> OpInfo {
        let name = if self.centered { "layer_norm" } else { "rms_norm" };
        OpInfo { name, class: OpClass::Combination, singularity: Singularity::Smooth }
    }

    fn result_type(&self, typing: &TypeCheck<'_>) -> Result<TensorType> {
        let (given, eps) = (typing.operands.len(), self.eps);
        let wanted = 1 + self.affine().count();
        ensure!(given == wanted, "its number of operands is {given}, not {wanted}");
        ensure!(eps >= 0.0 && eps.is_finite(), "eps is {eps}, but must be finite and 0 or more");
        let x = typing.operands[0].float()?;
        let Some(&len) = x.shape.last() else { bail!("shape [] has no axis -1") };
        let input = &x.shape;
        for ((what, _), TensorType { shape, .. }) in self.affine().zip(&typing.operands[1..]) {
            ensure!(
                *shape == [len],
                "the {what} has shape {shape:?}, but an input of shape {input:?} needs [{len}]"
            );
        }
        same_dtype(typing.operands)?;
        Ok(x.clone())
    }

    fn dependencies(&self, to: &TensorType) -> Box<dyn Dependencies + '_> {
        Box::new(ReadsAlongAxis(to.shape.len() - 1))
    }

    fn eager(&self, call: &EagerStep<'_>) -> Result<HostTensor> {
        computed!(call, |x| self.eager(x))
    }

    fn rounding(&self, step: &ExactStep<'_>, mut operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let (x, precision) = (operands.remove(0), step.precision);
        let Some((_, function)) = self.affine().next() else {
            return Ok(normalize(x, self.centered, self.eps, precision));
        };
        // A kernel may round to 16 bits before applying the weight, and again before adding the
        // bias.
        let y = normalize(x, self.centered, self.eps, &precision.earlier());
        if let Some(store) = step.inner_store {
            let (mut y, earlier) = (y, precision.earlier().earlier());
            for (stage, ((_, function), by)) in self.affine().zip(operands).enumerate() {
                let is_last = stage + 1 == self.affine().count();
                let precision = if is_last { precision } else { &earlier };
                y = function.errors([store(stage, y), by], precision);
            }
            return Ok(y);
        }
        operands.insert(0, Arc::new(y));
        Ok(match self.weight && self.bias {
            true => scale_and_shift(array(operands), precision),
            false => function.errors(array(operands), precision),
        })
    }

    fn lower(&self, g: &mut PrimitiveGraph, operands: &[usize], to: &TensorType) -> Result<usize> {
        let (x, axis) = (operands[0], to.shape.len() - 1);
        let (x, variance) =
            if self.centered { moments(g, x, axis) } else { (x, mean_square(g, x, axis)) };
        let padded = g.map_with(ScalarFunction::Add, variance, self.eps);
        let scale = Unary::Rsqrt.in_primitives(g, padded);
        let y = g.map(ScalarFunction::Mul, &[x, scale]);
        let mut steps = self.affine().zip(&operands[1..]);
        steps.try_fold(y, |y, ((_, function), &by)| function.lower(g, &[y, by], to))
    }

    fn gradient(&self, step: &GradientStep<'_>) -> Option<Expr> {
        Some(step.shared.get_or_init(|| self.gradients(step.operands, step.dy))[step.slot])
    }

    fn sums(&self, shapes: &[&[usize]]) -> Option<Sums> {
        Some(Sums::OfSquares(*shapes[0].last()?))
    }

    fn faults(&self, site: FaultSite<'_>) -> Vec<Fault> {
        let mut faults = vec![Fault::OtherNorm, Fault::MisplacedEpsilon, Fault::Epsilon(self.eps)];
        match self.centered {
            true => faults.extend(Fault::of_variances()),
            false => faults.push(Fault::RmsNormDivisor),
        }
        faults.extend(dtype::is_low_precision(site.dtype()).then_some(Fault::NarrowSquares));
        site.sum_faults(site.shape().len() - 1, &faults)
    }

    fn with_fault(&self, step: &FaultyStep<'_>) -> Option<Vec<f64>> {
        let to = step.site.shape();
        let is_centered = self.centered != (step.fault == Fault::OtherNorm);
        let y = step.map_rows(to.len() - 1, |line| {
            let (center, variance) = step.moments(line, is_centered, 0);
            let root = match step.fault {
                Fault::Epsilon(eps) => (variance + eps).sqrt(),
                Fault::MisplacedEpsilon => variance.sqrt() + self.eps,
                _ => (variance + self.eps).sqrt(),
            };
            line.iter().map(|x| (x - center) / root).collect()
        })?;
        let steps = self.affine().zip(&step.operands[1..]);
        Some(steps.fold(y, |y, ((_, function), &by)| function.eval_each([(&y, to), by], to)))
    }
}

impl Norm {
    /// The gradients of `x`, of the weight if there is one, and of the bias. The forward pass may
    /// have saved the mean and the reciprocal standard deviation rounded to the dtype of `x`.
    fn gradients(&self, operands: &[Expr], dy: Expr) -> Vec<Expr> {
        let (x, weight) = (operands[0], self.weight.then(|| operands[1]));
        let (dtype, row) = (x.storage(), [x.dim(-1)]);
        let (x, wide_dy) = (x.to_working(), dy.to_working());
        let (distance, variance) = match self.centered {
            true => (x - x.mean_keepdim(-1).storable_in(dtype), x.var_keepdim(-1, 0)),
            false => (x, x.sqr().mean_keepdim(-1)),
        };
        let rstd = (variance + self.eps).rsqrt().storable_in(dtype);
        let unit = (distance * rstd).storable_in(dtype);
        let d_unit = weight.map_or(wide_dy, |weight| (wide_dy * weight).storable_in(dtype));
        let projected = d_unit - unit * (d_unit * unit).mean_keepdim(-1);
        let dx = if self.centered { projected - d_unit.mean_keepdim(-1) } else { projected } * rstd;
        let d_weight = weight.map(|_| (wide_dy * unit).summed_to(&row));
        [dx].into_iter().chain(d_weight).chain([wide_dy.summed_to(&row)]).collect()
    }

    /// The name of each operand after `x`, and the function that applies it.
    fn affine(&self) -> impl Iterator<Item = (&'static str, Binary)> {
        let weight = self.weight.then_some(("weight", Binary::Mul));
        weight.into_iter().chain(self.bias.then_some(("bias", Binary::Add)))
    }

    fn eager<T: Real>(&self, operands: &[Shaped<'_, T>]) -> Vec<T> {
        let (to, eps) = (operands[0].1, T::from_f64(self.eps));
        let y = transform(operands[0], to.len() - 1, |line| {
            if self.centered {
                let center = mean_of(line, |x| x);
                line.iter_mut().for_each(|x| *x = *x - center);
            }
            let scale = Unary::Rsqrt.eval(mean_of(line, |x| x * x) + eps);
            line.iter_mut().for_each(|x| *x = *x * scale);
        });
        let steps = self.affine().zip(&operands[1..]);
        steps.fold(y, |y, ((_, function), &by)| function.eval_each([(&y, to), by], to))
    }
}

/// The exact values and the rounding errors of a layer norm or RMS norm, before its weight and
/// bias.
///
/// The result is `y = (x - mean) * r`, with `r = 1 / sqrt(mean square + eps)`. To first order, an
/// error `e` in `x` changes it by `r * (e - mean(e) - y * mean(y * e))`.
fn normalize(x: Arc<Estimate>, centered: bool, eps: f64, precision: &NodePrecision) -> Estimate {
    let (axis, len) = (x.shape.len() - 1, x.shape[x.shape.len() - 1]);
    let pairs = ComparedPairs::new(len);
    lines::map(x, (axis, len), precision, &|line, response| {
        let stats = CenteredErrors::new(line.value, centered, &pairs, precision);
        let (n, c, is_unbounded) = (len as f64, f64::from(centered), line.is_unbounded());
        let r = 1.0 / (stats.squares / n + eps).sqrt();
        let normalized = || line.value.iter().map(|x| (x - stats.center) * r);
        if r == 0.0 {
            // An infinite element makes all other results of its row exactly zero.
            let exact = |value| ElementEstimate { value, ..ElementEstimate::default() };
            let entries = normalized().map(|y| exact(y).unbounded_if(is_unbounded));
            return entries.for_each(|entry| response.push(entry));
        }
        let moments =
            normalized().zip(line.variances()).fold([0.0; 3], |[a, b, c], (y, variance)| {
                [a + variance, b + y * variance, c + y * y * variance]
            });
        // The variance of `r * mean(e)`, its covariance with `r * mean(y * e)`, and the variance of
        // the latter.
        let [mean_var, covariance, scale_var] = moments.map(|moment| r * r * moment / (n * n));
        let inflation = mean_var * (n - c) * (0.5 + SHORT_LINE / n);
        let [center, scale] = &mut response.statistics;
        (center.value, center.noise) = (stats.center, stats.center_variance * r * r);
        scale.value = stats.squares;
        // The square root and the division may each be approximate.
        scale.noise = stats.squares_variance * (r * r / (2.0 * n)).powi(2)
            + (precision.working_error(eps) * r * r / 2.0).powi(2)
            + precision.noise(FUNCTION)
            + 2.0 * precision.division(1.0)
            + inflation * inflation;
        let center_drift = -stats.center_drift * r;
        let scale_drift = -stats.squares_drift * r * r / (2.0 * n);
        center.effects.resize(if centered { len } else { 0 }, -1.0);
        scale.effects.extend(normalized().map(|y| -y));
        if !line.deviation.is_empty() {
            response.slopes.resize(len, r);
            center.weights.resize(len, r / n);
            scale.weights.extend(normalized().map(|y| y * r / n));
        }
        let (noises, precision) = ([center.noise, scale.noise], *precision);
        let entry = move |y: f64, variance: f64| {
            let others = c * (mean_var + 2.0 * y * covariance) + y * y * scale_var;
            let direct = r * r * variance * (1.0 - (c + y * y) * (2.0 / n));
            let carried = (direct + others).max(0.0) + noises[0] + y * y * noises[1];
            let own = precision.noise(y) + precision.store.variance(y);
            let drift = larger(center_drift, y * scale_drift);
            ElementEstimate { value: y, carried, own, drift }.unbounded_if(is_unbounded)
        };
        response.set(
            line,
            #[inline(always)]
            move |at, variance| entry((line.value[at] - stats.center) * r, variance),
        );
    })
}
