//! The exact reference: the graph in `f64`, with the variance of the error that a sound
//! implementation may have in each element. docs/budget.md derives the rules.

mod alike;
mod arithmetic;
mod blocks;
mod centered;
mod custom;
mod estimate;
mod floor;
mod jumps;
mod layers;
mod lines;
mod local;
mod moves;
mod pointwise;
mod precision;
mod product;
mod reduce;
mod scan;
mod smooth;
mod summation;
mod windows;

pub use estimate::{Alternative, Estimate};
pub use precision::{Contract, Subnormals};

use crate::graph::{Binary, Node, Op, Program, Reduction, Unary, shape_ops};
use crate::{HostTensor, Result};
use precision::Precision;
use std::sync::Arc;

/// How many deviations an error can reach, when asking whether it may cross a jump or a pole.
const REACH: f64 = 6.0;

/// The program's outputs. They do not depend on the number of threads.
pub fn run(
    program: &Program,
    inputs: &[HostTensor],
    contract: Contract,
    threads: usize,
) -> Result<Vec<Arc<Estimate>>> {
    observe(program, inputs, contract, threads, &mut |_, _| {})
}

/// As [`run`], and shows each node's result to `visit`.
pub fn observe(
    program: &Program,
    inputs: &[HostTensor],
    contract: Contract,
    threads: usize,
    visit: &mut dyn FnMut(usize, &Arc<Estimate>),
) -> Result<Vec<Arc<Estimate>>> {
    let uses = Uses::of(program);
    program.evaluate(|id, operands: &[&Arc<Estimate>]| {
        let operands: Vec<&Estimate> = operands.iter().map(|&operand| &**operand).collect();
        let precision = Precision::new(&program.nodes()[id], contract, uses[id], threads);
        let mut result = step(program, id, &operands, inputs, &precision)?;
        result.settle(id, &program.nodes()[id], &operands, uses[id].summed);
        let result = Arc::new(result);
        visit(id, &result);
        Ok(result)
    })
}

/// What later nodes do with a node's result.
#[derive(Clone, Copy, Default)]
struct Uses {
    /// Some arithmetic reads it, perhaps through shape operations.
    computed_with: bool,
    /// It reaches a sum, where it matters which of its errors have a common cause.
    summed: bool,
}

impl Uses {
    fn of(program: &Program) -> Vec<Self> {
        let mut uses = vec![Self::default(); program.nodes().len()];
        for (id, node) in program.nodes().iter().enumerate().rev() {
            let sums = matches!(
                node.op(),
                Op::Reduce { kind: Reduction::Sum | Reduction::Mean, .. }
                    | Op::Cumsum { .. }
                    | Op::Matmul
                    | Op::Conv2d { .. }
                    | Op::AvgPool2d(_)
            );
            let own = uses[id];
            for &operand in node.operands() {
                uses[operand].summed |= sums || own.summed;
                uses[operand].computed_with |=
                    crate::graph::is_arithmetic(node.op()) || own.computed_with;
            }
        }
        uses
    }
}

fn step(
    program: &Program,
    id: usize,
    operands: &[&Estimate],
    inputs: &[HostTensor],
    precision: &Precision,
) -> Result<Estimate> {
    let node: &Node = &program.nodes()[id];
    let x = || operands[0];
    let pair = || [operands[0], operands[1]];
    Ok(match *node.op() {
        Op::Input(position) => precision.input(&inputs[position]),
        Op::Scalar(value) => precision.scalar(value),
        Op::Unary(function @ (Unary::Floor | Unary::Ceil | Unary::Round)) => {
            jumps::to_integer(x(), |x| crate::real::Real::unary(x, function))
        }
        Op::Unary(function) => arithmetic::unary(function, x(), precision),
        Op::Binary(Binary::Div) if is_scalar(program, node.operands()[1]) => {
            arithmetic::divide_by_scalar(pair(), precision)
        }
        Op::Binary(function) => arithmetic::binary(function, pair(), precision),
        Op::Compare(relation) => jumps::compare(relation, pair(), precision),
        Op::Where => jumps::select([x(), operands[1], operands[2]], precision),
        Op::Cast => arithmetic::cast(x(), node.dtype(), precision),
        Op::IndexSelect { axis } => jumps::index_select(node, pair(), axis)?,
        Op::Reduce { kind, axis } => reduce::reduce(kind, x(), axis, precision),
        Op::Cumsum { axis } => scan::cumsum(x(), axis, precision),
        Op::Softmax { axis, log } => layers::softmax(x(), axis, log, precision),
        Op::Norm { centered, eps, weight, bias } => {
            let mut y = layers::normalize(x(), centered, eps, precision);
            if weight {
                y = arithmetic::binary(Binary::Mul, [&y, operands[1]], precision);
            }
            if bias {
                y = arithmetic::binary(Binary::Add, [&y, operands[operands.len() - 1]], precision);
            }
            y
        }
        Op::Custom(ref custom) => custom::apply(custom, operands, node.shape(), precision)?,
        Op::Matmul => product::matmul(pair(), precision),
        Op::Conv2d { ref window, groups } => {
            windows::conv(operands, window, groups, node.shape(), precision)
        }
        Op::MaxPool2d(ref window) => {
            windows::pool(Reduction::Max, x(), window, node.shape(), precision)
        }
        Op::AvgPool2d(ref window) => {
            windows::pool(Reduction::Mean, x(), window, node.shape(), precision)
        }
        ref op @ shape_ops!() => Estimate::moved(op, operands, node.shape()),
    })
}

fn is_scalar(program: &Program, id: usize) -> bool {
    matches!(program.nodes()[id].op(), Op::Scalar(_))
}
