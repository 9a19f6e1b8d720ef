//! How a sound implementation may round each operation.

mod alike;
mod arithmetic;
mod backward;
mod centered;
mod comparisons;
mod custom;
mod extreme;
mod factors;
mod fast_math;
mod floor;
mod jumps;
mod layers;
mod local;
mod moves;
mod product;
mod rates;
mod reduce;
mod scalars;
mod scan;
mod smooth;
mod summation;
mod tensor_cores;
mod windows;

pub(super) use alike::{equal_share, looked_at};
pub(super) use backward::{RowTerm, is_softmax_rebuilt};
pub(super) use comparisons::Extreme;
pub(super) use fast_math::DIVISION as FAST_DIVISION;
pub(super) use local::{Local, Point, Store};
pub(super) use scalars::Scalars;

use super::estimate::{Estimate, Traits};
use super::plan::Role;
use super::precision::Precision;
use crate::graph::{Node, Op, Program, Reduction, Unary, is_arithmetic, shape_ops};
use crate::real::Real;
use crate::{DType, HostTensor, Result};
use std::sync::Arc;

/// One node, and what its rule may ask of the graph around it.
pub(super) struct Step<'a> {
    pub program: &'a Program,
    pub node: &'a Node,
    pub role: &'a Role,
    pub inputs: &'a [HostTensor],
    pub scalars: &'a Scalars,
    pub precision: Precision,
}

/// The node's result, from those of the nodes that its role reads.
pub(super) fn apply(step: &Step<'_>, operands: Vec<Arc<Estimate>>) -> Result<Estimate> {
    let Step { node, role, precision, .. } = step;
    let only_moves = !is_arithmetic(node.op()) || *node.op() == Op::Cast;
    let is_narrow = matches!(node.dtype(), DType::F16 | DType::BF16)
        || only_moves && !operands.is_empty() && operands.iter().all(|x| x.traits.is_narrow);
    let floor = floor::floor(node, &operands);
    let mut result = rule(step, operands)?;
    result.traits = Traits {
        floor,
        terms: result.traits.terms,
        is_integer: !node.dtype().is_float(),
        is_narrow,
        rounding: if node.dtype().is_float() { precision.store.relative } else { 0.0 },
        is_shared: role.is_shared,
    };
    Ok(result)
}

/// Whether a node's rule can give alternatives.
pub(super) fn can_tie(node: &Node) -> bool {
    matches!(
        node.op(),
        Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round)
            | Op::Compare(_)
            | Op::Where
            | Op::Cast
            | Op::Reduce { kind: Reduction::Argmax, .. }
    )
}

fn rule(step: &Step<'_>, all: Vec<Arc<Estimate>>) -> Result<Estimate> {
    let Step { node, precision, .. } = step;
    Ok(match *node.op() {
        Op::Input(position) => arithmetic::input(&step.inputs[position], precision),
        Op::Scalar(value) => step.scalars.estimate(value, precision),
        Op::Unary(function @ (Unary::Floor | Unary::Ceil | Unary::Round)) => {
            jumps::to_integer(one(all), &|x| x.unary(function), precision)
        }
        Op::Unary(function) => arithmetic::unary(function, one(all), precision),
        Op::Binary(function) => arithmetic::binary(function, array(all), precision),
        Op::Compare(relation) => comparisons::compare(relation, &all, step),
        Op::Where => jumps::select(array(all), node.shape(), precision),
        Op::Cast => {
            arithmetic::cast(one(all), scalars::ends_scaling(step.program, node), precision)
        }
        Op::IndexSelect { axis } => jumps::index_select(node, array(all), axis, precision)?,
        Op::Reduce { .. } if step.role.is_row_term => backward::row_term(array(all), precision),
        Op::Reduce { kind, axis } => reduce::reduce(kind, one(all), axis, precision),
        Op::Cumsum { axis } => scan::cumsum(one(all), axis, precision),
        Op::Softmax { axis, log } => {
            layers::softmax(one(all), axis, log, step.role.is_rebuilt, precision)
        }
        Op::Norm { centered, eps, weight, .. } => {
            layers::norm(all, centered, eps, weight, precision)
        }
        Op::Custom(ref custom) => custom::apply(custom, all, node.shape(), precision)?,
        Op::Matmul => product::matmul(array(all), precision),
        Op::Conv2d { ref window, groups } => {
            windows::conv(all, window, groups, node.shape(), precision)
        }
        Op::MaxPool2d(ref window) => extreme::max_pool(&one(all), window, node.shape(), precision),
        Op::AvgPool2d(ref window) => windows::avg_pool(&one(all), window, node.shape(), precision),
        ref op @ shape_ops!() => Estimate::moved(op, all, node.shape()),
    })
}

fn array<const N: usize>(operands: Vec<Arc<Estimate>>) -> [Arc<Estimate>; N] {
    operands.try_into().ok().expect("the graph checked the number of operands")
}

fn one(operands: Vec<Arc<Estimate>>) -> Arc<Estimate> {
    let [x] = array(operands);
    x
}
