//! Writes each operation of a program in primitives.

mod elementwise;
mod lines;
mod products;
mod views;

use crate::fuse::index::Index;
use crate::fuse::ir::{Factors, Function as F};
use crate::fuse::primitive::{Graph, Kind};
use crate::fuse::{Pass, Passes};
use crate::graph::{Binary, Node, Op, Program, Unary};
use crate::{DType, dtype};
use elementwise::{binary, cast, compare, unary};
use lines::{normalize, reduce, softmax};
use products::{conv, matmul, pool};
use views::{cat, index_select, place, shifted};

pub(super) fn lower(program: &Program, passes: Passes) -> Graph {
    let mut g = Graph::default();
    let mut lowered: Vec<usize> = vec![];
    for (id, node) in program.nodes().iter().enumerate() {
        g.origin = id;
        let operands: Vec<usize> =
            node.operands().iter().map(|&operand| lowered[operand]).collect();
        let result = operation(&mut g, node, &operands, passes);
        if g.nodes[result].origin == id {
            // What only a reshape separates from the result is stored as the result is.
            let mut stored = result;
            while g.nodes[stored].origin == id {
                (g.nodes[stored].is_result, g.nodes[stored].dtype) = (true, node.dtype());
                let Kind::Reshape = g.nodes[stored].kind else { break };
                stored = g.nodes[stored].operands[0];
            }
        }
        lowered.push(result);
    }
    for &id in program.outputs() {
        let (node, mut output) = (&program.nodes()[id], lowered[id]);
        if g.nodes[output].dtype != node.dtype() {
            g.origin = id;
            output = g.push(Kind::Reshape, &[output], node.shape(), node.dtype());
        }
        g.outputs.push(output);
    }
    g
}

fn operation(g: &mut Graph, node: &Node, operands: &[usize], passes: Passes) -> usize {
    let (to, working) = (node.shape(), dtype::working(node.dtype()));
    let x = operands.first().copied().unwrap_or_default();
    let factors = match node.dtype() {
        DType::F16 | DType::BF16 => Factors::Half,
        DType::F32 if passes.has(Pass::Tf32) => Factors::Tf32,
        _ => Factors::Full,
    };
    let result = match *node.op() {
        Op::Input(position) => g.push(Kind::Input(position), &[], to, node.dtype()),
        _ if to.contains(&0) => g.push(Kind::Constant(0.0), &[], to, working),
        Op::Scalar(value) => g.push(Kind::Constant(value), &[], to, working),
        Op::Unary(function) => unary(g, function, x),
        Op::Binary(Binary::Pow) if matches!(g.nodes[operands[1]].kind, Kind::Constant(2.0)) => {
            let x = g.broadcast(x, to);
            g.map(F::Mul, &[x, x])
        }
        Op::Binary(function) => g.map(binary(function), operands),
        Op::Compare(relation) => {
            let mask = compare(g, relation, x, operands[1]);
            g.convert(mask, DType::Bool)
        }
        Op::Where => {
            let mask = g.convert(x, working);
            g.map(F::Select, &[mask, operands[1], operands[2]])
        }
        Op::Cast => cast(g, x, node.dtype(), passes),
        Op::IndexSelect { axis } => index_select(g, x, operands[1], axis, to),
        Op::Reduce { kind, axis } => reduce(g, kind, x, axis, passes),
        Op::Cumsum { axis } if to[axis] == 1 => g.map_with(F::Add, x, 0.0),
        Op::Cumsum { axis } => g.push(Kind::Scan(axis), &[x], to, working),
        Op::Softmax { axis, log } => softmax(g, x, axis, log),
        Op::Norm { centered, eps, weight, bias } => {
            let y = normalize(g, x, centered, eps, passes);
            let y = if weight { g.map(F::Mul, &[y, operands[1]]) } else { y };
            if bias { g.map(F::Add, &[y, operands[operands.len() - 1]]) } else { y }
        }
        Op::Custom(_) => unreachable!("such a program is refused"),
        Op::Matmul => matmul(g, x, operands[1], to, factors),
        Op::Conv2d { ref window, groups } => conv(g, operands, window, groups, to, factors),
        Op::MaxPool2d(ref window) => pool(g, x, window, F::Max, to),
        Op::AvgPool2d(ref window) => {
            let sum = pool(g, x, window, F::Add, to);
            g.map_with(F::Div, sum, window.taps() as f64)
        }
        Op::Reshape => g.reshape(x, to),
        Op::Broadcast => g.broadcast(x, to),
        Op::Permute { ref order }
            if order.iter().zip(to).filter(|axis| *axis.1 > 1).is_sorted() =>
        {
            g.reshape(x, to)
        }
        Op::Permute { ref order } => {
            let mut index = Index::axes(to);
            order.iter().zip(Index::axes(to)).for_each(|(&axis, i)| index[axis] = i);
            g.view(x, to, index, vec![])
        }
        Op::Narrow { axis, start } => g.view(x, to, shifted(to, axis, start as i64), vec![]),
        Op::Pad { axis, before, value } => {
            let fill = g.push(Kind::Constant(value), &[], to, working);
            place(g, x, axis, before, fill)
        }
        Op::Cat { axis } => cat(g, operands, axis, to),
    };
    // Integers are computed as floats, and have no negative zero.
    let is_integer = node.dtype() == DType::I64 && !to.contains(&0);
    match node.op() {
        Op::Unary(Unary::Neg) | Op::Binary(Binary::Mul) if is_integer => {
            g.map_with(F::Add, result, 0.0)
        }
        _ => result,
    }
}
