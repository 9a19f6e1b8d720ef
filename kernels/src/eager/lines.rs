//! Eager operations on each line along an axis.

use crate::graph::{Binary, Reduction, Unary};
use crate::movement::{self, Operand};
use crate::real::Real;
use crate::shape;

pub(super) fn reduce<T: Real>(kind: Reduction, (x, shape): Operand<'_, T>, axis: usize) -> Vec<T> {
    let (outer, len, inner) = shape::around(shape, axis);
    let lines = movement::to_lines(x, shape, axis);
    let of_line = |line: &[T]| match kind {
        Reduction::Sum => sum(line, |x| x),
        Reduction::Mean => mean(line, |x| x),
        Reduction::Max => extreme(line, Binary::Maximum),
        Reduction::Min => extreme(line, Binary::Minimum),
        Reduction::Argmax => {
            let max = extreme(line, Binary::Maximum);
            let first = line.iter().position(|&x| x == max || x.is_nan());
            T::from_f64(first.expect("the maximum is one of the elements") as f64)
        }
        Reduction::Var { correction } => {
            let center = mean(line, |x| x);
            sum(line, |x| (x - center) * (x - center)) / size(len.saturating_sub(correction))
        }
    };
    (0..outer * inner).map(|line| of_line(&lines[line * len..][..len])).collect()
}

pub(super) fn cumsum<T: Real>(x: Operand<'_, T>, axis: usize) -> Vec<T> {
    transform(x, axis, |line| {
        let mut total = T::ZERO;
        for x in line {
            total = total + *x;
            *x = total;
        }
    })
}

pub(super) fn softmax<T: Real>(x: Operand<'_, T>, axis: usize, log: bool) -> Vec<T> {
    transform(x, axis, |line| {
        let max = extreme(line, Binary::Maximum);
        if log {
            // The largest term is 1. It is kept apart, so that a rest below its rounding still counts.
            let ties = line.iter().filter(|&&x| x - max == T::ZERO).count();
            let others =
                sum(
                    line,
                    |x| if x - max == T::ZERO { T::ZERO } else { (x - max).unary(Unary::Exp) },
                );
            let log_sum = T::from_f64(libm::log1p(others.to_f64() + (ties as f64 - 1.0)));
            line.iter_mut().for_each(|x| *x = *x - max - log_sum);
        } else {
            line.iter_mut().for_each(|x| *x = (*x - max).unary(Unary::Exp));
            let total = sum(line, |x| x);
            line.iter_mut().for_each(|x| *x = *x / total);
        }
    })
}

/// Divides each line along the last axis by its root mean square, perhaps after centring it.
pub(super) fn normalize<T: Real>(x: Operand<'_, T>, centered: bool, eps: T) -> Vec<T> {
    transform(x, x.1.len() - 1, |line| {
        if centered {
            let center = mean(line, |x| x);
            line.iter_mut().for_each(|x| *x = *x - center);
        }
        let scale = (mean(line, |x| x * x) + eps).unary(Unary::Rsqrt);
        line.iter_mut().for_each(|x| *x = *x * scale);
    })
}

fn transform<T: Real>(
    (x, shape): Operand<'_, T>,
    axis: usize,
    change: impl Fn(&mut [T]),
) -> Vec<T> {
    let mut lines = movement::to_lines(x, shape, axis).into_owned();
    lines.chunks_mut(shape[axis].max(1)).for_each(change);
    movement::from_lines(lines, shape, axis)
}

/// A pairwise sum, whose error grows only with the logarithm of the length.
fn sum<T: Real>(line: &[T], term: impl Fn(T) -> T + Copy) -> T {
    if line.len() <= 16 {
        return line.iter().fold(T::ZERO, |total, &x| total + term(x));
    }
    let (left, right) = line.split_at(line.len() / 2);
    sum(left, term) + sum(right, term)
}

fn mean<T: Real>(line: &[T], term: impl Fn(T) -> T + Copy) -> T {
    sum(line, term) / size(line.len())
}

fn extreme<T: Real>(line: &[T], pick: Binary) -> T {
    line.iter().fold(line[0], |best, &x| best.binary(pick, x))
}

fn size<T: Real>(count: usize) -> T {
    T::from_f64(count as f64)
}
