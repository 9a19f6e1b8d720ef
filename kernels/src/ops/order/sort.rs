//! The values of each line in sorted order. They have no ties: elements that change places are alike.

use super::Order;
use crate::ops::indexing::{Picks, gathered};
use crate::ops::operation::{About, Call, Operation, Step, array, computed};
use crate::ops::reads::{Along, Reads};
use crate::ops::typing::Typing;
use crate::ops::{Class, Edge, Type};
use crate::primitives::Graph;
use crate::rounding::local::Local;
use crate::rounding::samples::pointwise::pointwise;
use crate::rounding::{Estimate, REACH};
use crate::tensor::movement::{self, Move};
use crate::tensor::real::Real;
use crate::{HostTensor, Result};
use std::sync::Arc;

pub(crate) struct Sort(pub Order);

impl Operation for Sort {
    fn about(&self) -> About {
        About { name: self.0.name(), class: Class::Combination, edge: Edge::Smooth }
    }

    fn result(&self, typing: &Typing<'_>) -> Result<Type> {
        self.0.kept(typing)
    }

    fn reads(&self, _: &Type) -> Box<dyn Reads + '_> {
        Box::new(Along(self.0.axis))
    }

    fn value(&self, call: &Call<'_>) -> Result<HostTensor> {
        let (x, to) = (call.operands[0], &call.to.shape);
        let picks = self.0.picks(&x.to_f64_vec(), x.shape(), to);
        computed!(call, |x| Picks(&picks).apply(x, to, Real::ZERO))
    }

    fn rounding(&self, step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
        let ([x], to, axis) = (array(operands), &step.to.shape, self.0.axis);
        let picked =
            Estimate::rearranged(&[&x], &Picks(&self.0.picks(&x.value, &x.shape, to)), to, 0.0);
        if x.is_exact() {
            return Ok(picked);
        }
        let (deviations, pulls): (Vec<f64>, Vec<f64>) = self
            .0
            .lines(&x.value, &x.shape)
            .flat_map(|line| self.errors(&x, &line, to[axis]))
            .unzip();
        let [deviations, pulls] = [deviations, pulls]
            .map(|lines| Estimate::exact(to, movement::from_lines(lines, to, axis)));
        Ok(pointwise!(
            [picked, deviations, pulls].map(Arc::new),
            step.precision,
            |[x, deviation, pull], _| {
                let of_rivals = (deviation.value * deviation.value - x.variance).max(0.0);
                let local =
                    Local::new(x.value, [1.0, 0.0, 0.0]).plus(of_rivals).drifting(pull.value);
                Local { is_open: deviation.value == f64::INFINITY, ..local }
            }
        ))
    }

    fn floor(&self, operands: &[Arc<Estimate>], _: &Type) -> Option<f64> {
        operands[0].traits.floor
    }

    fn lower(&self, g: &mut Graph, operands: &[usize], to: &Type) -> Result<usize> {
        let ids = self.0.in_primitives(g, operands[0], &to.shape);
        Ok(gathered(g, operands[0], ids, self.0.axis))
    }
}

impl Sort {
    /// For the first ranks of a sorted line: the deviation, and how far errors pull them all one way.
    ///
    /// A rank's value lies between those that it has if all errors are at either end of their reach. Among
    /// elements that are closer than their errors, the first ranks go to those that err forward.
    fn errors(&self, x: &Estimate, line: &[usize], kept: usize) -> Vec<(f64, f64)> {
        let order = self.0;
        if line.iter().any(|&at| x.deviation(at) == f64::INFINITY) {
            return vec![(f64::INFINITY, 0.0); kept];
        }
        let [low, values, high] = [-REACH, 0.0, REACH].map(|reach| {
            let mut moved: Vec<f64> =
                line.iter().map(|&at| x.value[at] + reach * x.deviation(at)).collect();
            moved.sort_by(|&a, &b| order.compare(a, b));
            moved
        });
        let of_rank = |rank: usize| {
            let value = values[rank];
            if !value.is_finite() {
                return (0.0, 0.0);
            }
            let deviation = (high[rank] - value).max(value - low[rank]) / REACH;
            let before =
                |bound: f64| values.partition_point(|&other| order.compare(other, bound).is_lt());
            let near = |step: f64| {
                before(value + step * deviation).abs_diff(before(value + step * deviation / 1024.0))
            };
            let lead = |step: f64| libm::log1p(near(step) as f64).sqrt();
            (deviation, deviation * (lead(-1.0) - lead(1.0)))
        };
        (0..kept).map(of_rank).collect()
    }
}
