//! The eager reference: one operation at a time, computed in `f32` (`f64` for `f64`) and rounded
//! to the dtype after each.

mod lines;
mod nan_flow;
mod windows;

pub use nan_flow::inherited_nans;
pub(crate) use windows::ConvShapes;

use crate::float::MAX_INTEGER;
use crate::graph::{Binary, Node, Op, Program, shape_ops};
use crate::real::{self, Real};
use crate::tensor::raw;
use crate::{DType, HostTensor, Result, dtype, ensure, movement};

/// The program's outputs.
pub fn run(program: &Program, inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
    program.evaluate(|id, operands| step(&program.nodes()[id], operands, inputs))
}

/// The result of every node.
pub fn trace(program: &Program, inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
    let mut values = Vec::new();
    program.evaluate(|id, operands| {
        step(&program.nodes()[id], operands, inputs).inspect(|value| values.push(value.clone()))
    })?;
    Ok(values)
}

pub(crate) fn step(
    node: &Node,
    operands: &[&HostTensor],
    inputs: &[HostTensor],
) -> Result<HostTensor> {
    let is_wide = |dtype| dtype::working(dtype) == DType::F64;
    match *node.op() {
        Op::Input(position) => Ok(raw::dense(&inputs[position])),
        Op::Scalar(value) => {
            Ok(HostTensor::from_f64(vec![value], [], dtype::working(node.dtype())))
        }
        Op::Custom(ref custom) => {
            let wide: Vec<_> =
                operands.iter().map(|x| HostTensor::from_vec(x.to_f64_vec(), x.shape())).collect();
            Ok(HostTensor::from_f64(custom.apply(&wide, node.shape())?, node.shape(), node.dtype()))
        }
        Op::Reshape => Ok(raw::reshape(operands[0], node.shape())),
        _ if is_wide(node.dtype()) || is_wide(operands[0].dtype()) => {
            compute::<f64>(node, operands)
        }
        _ => compute::<f32>(node, operands),
    }
}

fn compute<T: Real>(node: &Node, operands: &[&HostTensor]) -> Result<HostTensor> {
    let values: Vec<_> = operands.iter().map(|tensor| T::read(tensor)).collect();
    let all: Vec<_> = values.iter().zip(operands).map(|(v, t)| (&v[..], t.shape())).collect();
    let (x, to) = (all[0], node.shape());
    let out = match *node.op() {
        Op::Input(_) | Op::Scalar(_) | Op::Custom(_) => unreachable!("`step` does these"),
        Op::Unary(function) => x.0.iter().map(|x| x.unary(function)).collect(),
        Op::Binary(function) => binary(function, x, all[1], to),
        Op::Compare(relation) => {
            zip(x, all[1], to, |a, b| if a.compare(relation, b) { T::ONE } else { T::ZERO })
        }
        Op::Where => {
            let [mask, a, b] = [0, 1, 2].map(|i| movement::expand(all[i].0, all[i].1, to));
            (0..mask.len()).map(|i| if mask[i] != T::ZERO { a[i] } else { b[i] }).collect()
        }
        Op::Cast => x.0.to_vec(),
        Op::IndexSelect { axis } => movement::select(
            x.0,
            x.1,
            axis,
            &positions(node, &operands[1].to_f64_vec(), x.1[axis])?,
        ),
        Op::Reduce { kind, axis } => lines::reduce(kind, x, axis),
        Op::Cumsum { axis } => lines::cumsum(x, axis),
        Op::Softmax { axis, log } => lines::softmax(x, axis, log),
        Op::Norm { centered, eps, weight, bias } => {
            let mut y = lines::normalize(x, centered, T::from_f64(eps));
            if weight {
                y = binary(Binary::Mul, (&y, to), all[1], to);
            }
            if bias {
                y = binary(Binary::Add, (&y, to), all[all.len() - 1], to);
            }
            y
        }
        Op::Matmul => real::matmul(x, all[1]),
        Op::Conv2d { ref window, groups } => {
            let y = windows::conv(x, all[1], window, groups);
            match all.get(2) {
                Some(&(bias, _)) => binary(Binary::Add, (&y, to), (bias, &[to[1], 1, 1]), to),
                None => y,
            }
        }
        Op::MaxPool2d(ref window) => windows::max_pool(x, window, to),
        Op::AvgPool2d(ref window) => windows::avg_pool(x, window, to),
        ref op @ shape_ops!() => movement::apply(op, &all, to, T::from_f64(padding(op))),
    };
    let is_inexact = |x: &T| x.to_f64().abs() > MAX_INTEGER;
    ensure!(
        node.dtype() != DType::I64 || *node.op() == Op::Cast || !out.iter().any(is_inexact),
        "{} ({}) gives an integer beyond 2^53, which a graph cannot compute with exactly",
        node.op().name(),
        node.location()
    );
    Ok(T::write(out, to, node.dtype()))
}

/// The value that a shape operation pads with.
pub(crate) fn padding(op: &Op) -> f64 {
    if let Op::Pad { value, .. } = *op { value } else { 0.0 }
}

/// The `ids` of an `index_select` as positions along an axis of length `len`.
pub(crate) fn positions(node: &Node, ids: &[f64], len: usize) -> Result<Vec<usize>> {
    let position = |&id: &f64| {
        ensure!(
            (0.0..len as f64).contains(&id),
            "index_select ({}:{}): index {id} is outside an axis of size {len}",
            node.location().file(),
            node.location().line()
        );
        Ok(id as usize)
    };
    ids.iter().map(position).collect()
}

fn binary<T: Real>(
    function: Binary,
    a: movement::Operand<'_, T>,
    b: movement::Operand<'_, T>,
    to: &[usize],
) -> Vec<T> {
    zip(a, b, to, |a, b| a.binary(function, b))
}

fn zip<T: Real>(
    a: movement::Operand<'_, T>,
    b: movement::Operand<'_, T>,
    to: &[usize],
    function: impl Fn(T, T) -> T,
) -> Vec<T> {
    let (a, b) = (movement::expand(a.0, a.1, to), movement::expand(b.0, b.1, to));
    a.iter().zip(b.iter()).map(|(&a, &b)| function(a, b)).collect()
}
