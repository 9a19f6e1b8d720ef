//! Carrying errors through operations that move elements.

use super::estimate::{Estimate, Field};
use crate::graph::Op;
use crate::{eager, movement, shape};

impl Estimate {
    /// The result of moving elements. `rearrange` gets one array of each operand and the value
    /// that padding has in it.
    pub(super) fn rearranged(
        operands: &[&Self],
        to: &[usize],
        fill: f64,
        rearrange: impl Fn(&[movement::Operand<'_, f64>], f64) -> Vec<f64>,
    ) -> Self {
        let array = |pick: fn(&Self) -> &Vec<f64>, fill| {
            if fill == 0.0 && operands.iter().all(|x| pick(x).is_empty()) {
                return vec![];
            }
            let zeros = |x: &Self| vec![0.0; x.value.len() - pick(x).len()];
            let zeros: Vec<_> = operands.iter().map(|x| zeros(x)).collect();
            let arrays = operands.iter().zip(&zeros).map(|(x, zeros)| {
                (if pick(x).is_empty() { &zeros[..] } else { &pick(x)[..] }, &x.shape[..])
            });
            rearrange(&arrays.collect::<Vec<_>>(), fill)
        };
        let mut value = array(|x| &x.value, fill);
        value.resize(shape::count(to), fill);
        Self {
            bias: Field::everywhere(array(|x| &x.bias.deviation, 0.0)),
            shared: Field {
                axes: operands.iter().fold(0, |axes, x| axes | x.shared.axes),
                deviation: array(|x| &x.shared.deviation, 0.0),
            },
            spread: operands.iter().map(|x| x.spread * x.value.len() as f64).sum::<f64>()
                / operands.iter().map(|x| x.value.len()).sum::<usize>().max(1) as f64,
            ..Self::new(to, value, array(|x| &x.variance, 0.0))
        }
    }

    /// The result of a shape operation.
    pub(super) fn moved(op: &Op, operands: &[&Self], to: &[usize]) -> Self {
        let x = operands[0];
        if *op == Op::Reshape {
            return x.clone().reshaped(to);
        }
        let mut out = Self::rearranged(operands, to, eager::padding(op), |arrays, fill| {
            movement::apply(op, arrays, to, fill)
        });
        match op {
            Op::Permute { order } => {
                let moved = |(new, old): (usize, &usize)| (x.shared.axes >> old & 1) << new;
                out.shared.axes = order.iter().enumerate().map(moved).sum();
            }
            Op::Broadcast => out.shared = x.shared_as(to),
            _ => {}
        }
        out
    }

    /// The same elements in another shape. An axis is shared if it overlaps one that was.
    pub(super) fn reshaped(mut self, to: &[usize]) -> Self {
        let spans = |shape: &[usize]| -> Vec<_> {
            shape::strides(shape).into_iter().zip(shape).map(|(by, size)| (by, by * size)).collect()
        };
        let old = spans(&self.shape);
        let is_shared = |&(_, (low, high)): &(usize, (usize, usize))| {
            (0..old.len()).any(|i| self.shared.covers(i) && low.max(old[i].0) < high.min(old[i].1))
        };
        let axes = spans(to).into_iter().enumerate().filter(is_shared).map(|(axis, _)| 1 << axis);
        self.shared.axes = axes.sum();
        self.shape = to.to_vec();
        self
    }

    /// The shared error after broadcasting: copies of one element share all of its error.
    pub(super) fn shared_as(&self, to: &[usize]) -> Field {
        let strides = shape::broadcast_strides(&self.shape, to);
        let copied: u32 =
            (0..to.len()).filter(|&i| strides[i] == 0 && to[i] > 1).map(|i| 1 << i).sum();
        let axes = copied | self.shared.axes << (to.len() - self.shape.len());
        if copied == 0 {
            return Field { axes, deviation: self.shared.deviation.clone() };
        }
        let unbiased = |(flat, variance): (usize, &f64)| {
            let bias = self.bias.deviation.get(flat).unwrap_or(&0.0);
            (variance - bias * bias).max(0.0).sqrt()
        };
        let deviation: Vec<f64> = self.variance.iter().enumerate().map(unbiased).collect();
        if deviation.iter().all(|&deviation| deviation == 0.0) {
            return Field::default();
        }
        Field { axes, deviation: movement::expand(&deviation, &self.shape, to).into_owned() }
    }
}
