//! Operations that jump. Within an operand's error of a jump, either side is right.

use super::REACH;
use super::blocks::Blocks;
use super::estimate::{Alternative, Estimate};
use super::local::{Local, Point};
use super::pointwise::map;
use super::precision::Precision;
use crate::graph::{Compare, Node};
use crate::real::Real;
use crate::{DType, Result, eager, float, movement, shape};

/// The variance that stands for "may be off by this jump" in later operations. It is that of a
/// rounding error with the same bound.
#[inline]
pub(super) fn either(jump: f64) -> f64 {
    jump * jump / 3.0
}

/// A function that steps from one integer to the next.
pub(super) fn to_integer(x: &Estimate, function: impl Fn(f64) -> f64) -> Estimate {
    let mut out = Estimate::new(&x.shape, x.value.iter().map(|&x| function(x)).collect(), vec![]);
    for (flat, (&value, &variance)) in x.value.iter().zip(&x.variance).enumerate() {
        let reach = REACH * variance.sqrt();
        let (low, high) = (function(value - reach), function(value + reach));
        let stays = low == high || value.is_nan() && variance == 0.0;
        out.variance.push(if stays { 0.0 } else { either(1.0) + variance });
        if high - low == 1.0 {
            out.alternatives.extend([low, high].map(|value| Alternative {
                flat,
                value,
                variance: 0.0,
            }));
        }
    }
    out.spread = x.spread;
    out
}

/// Conversion to `i64`. Processors differ on NaN and Inf, and a graph holds no integer beyond 2^53, so
/// there the result may be anything.
pub(super) fn truncate(x: &Estimate) -> Estimate {
    let mut out = to_integer(x, |x| float::round(x, DType::I64));
    let is_beyond = |x: f64| x.is_nan() || x.abs() > float::MAX_INTEGER;
    for flat in (0..x.value.len()).filter(|&flat| is_beyond(x.value[flat])) {
        out.variance.resize(x.value.len(), 0.0);
        out.variance[flat] = f64::INFINITY;
    }
    out.alternatives.retain(|other| !is_beyond(x.value[other.flat]));
    out
}

pub(super) fn compare(
    relation: Compare,
    [a, b]: [&Estimate; 2],
    precision: &Precision,
) -> Estimate {
    let is_itself = std::ptr::eq(a, b);
    map([a, b], precision, |[a, b], _| {
        let gap = Point { value: a.value - b.value, variance: a.variance + b.variance };
        let is_open = !is_itself && gap.reaches(0.0) || gap.variance == f64::INFINITY;
        mask(a.value.compare(relation, b.value), is_open)
    })
}

pub(super) fn is_nonzero(x: &Estimate, precision: &Precision) -> Estimate {
    map([x], precision, |[x], _| mask(x.value != 0.0, x.reaches(0.0)))
}

fn mask<const N: usize>(is_set: bool, is_open: bool) -> Local<N> {
    Local::new(is_set.into(), [0.0; N]).plus(either(is_open.into()))
}

pub(super) fn select(operands: [&Estimate; 3], precision: &Precision) -> Estimate {
    let mut out = map(operands, precision, |[mask, a, b], _| {
        let value = if mask.value != 0.0 { a.value } else { b.value };
        if mask.variance == 0.0 {
            return Local::new(value, [0.0, mask.value, 1.0 - mask.value]);
        }
        match a.value - b.value {
            jump if jump.is_finite() => Local::new(value, [0.0, 1.0, 1.0]).plus(either(jump)),
            _ => Local::unbounded(value),
        }
    });
    let [mask, a, b] = operands
        .map(|x| [&x.value, &x.variance].map(|array| Blocks::new(array, &x.shape, &out.shape)));
    let doubtful = if operands[0].is_exact() { 0 } else { out.value.len() };
    for flat in (0..doubtful).filter(|&flat| mask[1].at(flat) != 0.0) {
        let side = |[value, variance]: &[Blocks<'_>; 2]| Alternative {
            flat,
            value: value.at(flat),
            variance: variance.at(flat),
        };
        out.alternatives.extend([side(&a), side(&b)]);
    }
    out
}

pub(super) fn index_select(node: &Node, [x, ids]: [&Estimate; 2], axis: usize) -> Result<Estimate> {
    let (outer, len, inner) = shape::around(&x.shape, axis);
    let positions = eager::positions(node, &ids.value, len)?;
    let mut out = Estimate::rearranged(&[x], node.shape(), 0.0, |arrays, _| {
        movement::select(arrays[0].0, &x.shape, axis, &positions)
    });
    for (slot, &position) in positions.iter().enumerate().filter(|&(i, _)| ids.variance(i) > 0.0) {
        out.variance.resize(out.value.len(), 0.0);
        out.spread = out.spread.max(ids.spread);
        let listed = ids.alternatives.iter().filter(|other| other.flat == slot);
        let mut rivals: Vec<usize> = listed.map(|other| other.value as usize).collect();
        if rivals.is_empty() {
            let reach = REACH * ids.variance(slot).sqrt();
            rivals.extend((0..len).filter(|&other| other.abs_diff(position) as f64 <= reach));
        }
        for (block, i) in (0..outer).flat_map(|block| (0..inner).map(move |i| (block, i))) {
            let flat = (block * positions.len() + slot) * inner + i;
            for other in rivals
                .iter()
                .filter(|&&rival| rival < len)
                .map(|rival| (block * len + rival) * inner + i)
            {
                let jump = either(x.value[other] - out.value[flat]) + x.variance(other);
                out.variance[flat] =
                    if jump.is_nan() { f64::INFINITY } else { out.variance[flat].max(jump) };
            }
        }
    }
    Ok(out)
}
