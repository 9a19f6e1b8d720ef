//! Writes each operation of a program in primitives.

use super::index::{Atom, Guard, Index};
use super::ir::{Factors, Function as F};
use super::primitive::{Graph, Kind};
use super::{Pass, Passes};
use crate::graph::{Binary, Compare, Node, Op, Program, Reduction, Unary, Window};
use crate::{DType, dtype, shape};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::rc::Rc;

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

fn unary(g: &mut Graph, function: Unary, x: usize) -> usize {
    let one_plus_exp = |g: &mut Graph, x, scale| {
        let scaled = g.map_with(F::Mul, x, scale);
        let exp = g.map(F::Exp, &[scaled]);
        g.map_with(F::Add, exp, 1.0)
    };
    match function {
        Unary::Neg => g.map(F::Neg, &[x]),
        Unary::Abs => g.map(F::Abs, &[x]),
        Unary::Sqrt => g.map(F::Sqrt, &[x]),
        Unary::Exp => g.map(F::Exp, &[x]),
        Unary::Log => g.map(F::Log, &[x]),
        Unary::Sin => g.map(F::Sin, &[x]),
        Unary::Cos => g.map(F::Cos, &[x]),
        Unary::Tanh => g.map(F::Tanh, &[x]),
        Unary::Erf => g.map(F::Erf, &[x]),
        Unary::Floor => g.map(F::Floor, &[x]),
        Unary::Ceil => g.map(F::Ceil, &[x]),
        Unary::Round => g.map(F::Round, &[x]),
        Unary::Sqr => g.map(F::Mul, &[x, x]),
        Unary::Recip => g.reciprocal(x),
        Unary::Relu => g.map_with(F::Max, x, 0.0),
        Unary::Rsqrt => {
            let root = g.map(F::Sqrt, &[x]);
            g.reciprocal(root)
        }
        Unary::Sigmoid => {
            let denominator = one_plus_exp(g, x, -1.0);
            g.reciprocal(denominator)
        }
        Unary::Silu => {
            let denominator = one_plus_exp(g, x, -1.0);
            g.map(F::Div, &[x, denominator])
        }
        Unary::Gelu => {
            let scaled = g.map_with(F::Mul, x, FRAC_1_SQRT_2);
            let erf = g.map(F::Erf, &[scaled]);
            let (gate, half) = (g.map_with(F::Add, erf, 1.0), g.map_with(F::Mul, x, 0.5));
            g.map(F::Mul, &[half, gate])
        }
        Unary::GeluTanh => {
            // (1 + tanh(u)) / 2 is sigmoid(2u).
            let square = g.map(F::Mul, &[x, x]);
            let cubic = g.map_with(F::Mul, square, 0.044715);
            let factor = g.map_with(F::Add, cubic, 1.0);
            let u = g.map(F::Mul, &[x, factor]);
            let denominator = one_plus_exp(g, u, -2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
            g.map(F::Div, &[x, denominator])
        }
    }
}

fn binary(function: Binary) -> F {
    match function {
        Binary::Add => F::Add,
        Binary::Sub => F::Sub,
        Binary::Mul => F::Mul,
        Binary::Div => F::Div,
        Binary::Maximum => F::Max,
        Binary::Minimum => F::Min,
        Binary::Pow => F::Pow,
    }
}

fn compare(g: &mut Graph, relation: Compare, a: usize, b: usize) -> usize {
    match relation {
        Compare::Eq => g.map(F::Eq, &[a, b]),
        Compare::Ne => g.map(F::Ne, &[a, b]),
        Compare::Lt => g.map(F::Lt, &[a, b]),
        Compare::Le => g.map(F::Le, &[a, b]),
        Compare::Gt => g.map(F::Lt, &[b, a]),
        Compare::Ge => g.map(F::Le, &[b, a]),
    }
}

fn cast(g: &mut Graph, x: usize, to: DType, passes: Passes) -> usize {
    let x = if to == DType::Bool { g.map_with(F::Ne, x, 0.0) } else { x };
    let x = g.convert(x, to);
    match to {
        DType::F16 | DType::BF16 if passes.has(Pass::DropCasts) => {
            g.push(Kind::Reshape, &[x], &g.shape(x), DType::F32)
        }
        DType::F16 => g.map(F::ThroughF16, &[x]),
        DType::BF16 => g.map(F::ThroughBf16, &[x]),
        DType::I64 => g.map(F::Integer, &[x]),
        _ => x,
    }
}

fn index_select(g: &mut Graph, x: usize, ids: usize, axis: usize, to: &[usize]) -> usize {
    let bound = g.nodes[x].shape[axis] as i64;
    let mut index = Index::axes(to);
    let at = Rc::new(index[axis].clone());
    index[axis] = Atom::Lookup { source: ids, at, len: to[axis] as i64, bound }.into();
    g.push(Kind::View { index, guards: vec![] }, &[x, ids], to, g.nodes[x].dtype)
}

fn reduce(g: &mut Graph, kind: Reduction, x: usize, axis: usize, passes: Passes) -> usize {
    let len = g.nodes[x].shape[axis];
    match kind {
        Reduction::Sum => g.reduce(F::Add, x, axis),
        Reduction::Mean => g.mean(x, axis),
        Reduction::Max => g.reduce(F::Max, x, axis),
        Reduction::Min => g.reduce(F::Min, x, axis),
        Reduction::Var { correction } => {
            let (_, variance) = moments(g, x, axis, passes);
            g.map_with(F::Mul, variance, len as f64 / len.saturating_sub(correction) as f64)
        }
        Reduction::Argmax => {
            let max = g.reduce(F::Max, x, axis);
            let (is_max, is_nan) = (g.map(F::Eq, &[x, max]), g.map(F::Ne, &[x, x]));
            let mut wins = g.map(F::Add, &[is_max, is_nan]);
            if len > 1 << f32::MANTISSA_DIGITS {
                wins = g.convert(wins, DType::F64);
            }
            let (position, last) =
                (g.leaf(Kind::Position(axis), wins), g.constant((len - 1) as f64, wins));
            let candidates = g.map(F::Select, &[wins, position, last]);
            let first = g.reduce(F::Min, candidates, axis);
            g.convert(first, DType::I64)
        }
    }
}

/// `x` less its mean, and its population variance.
fn moments(g: &mut Graph, x: usize, axis: usize, passes: Passes) -> (usize, usize) {
    let mean = g.mean(x, axis);
    let centered = g.map(F::Sub, &[x, mean]);
    if passes.has(Pass::OnePassVariance) {
        let (mean_square, square) = (mean_square(g, x, axis), g.map(F::Mul, &[mean, mean]));
        return (centered, g.map(F::Sub, &[mean_square, square]));
    }
    (centered, mean_square(g, centered, axis))
}

fn mean_square(g: &mut Graph, x: usize, axis: usize) -> usize {
    let square = g.map(F::Mul, &[x, x]);
    g.mean(square, axis)
}

fn normalize(g: &mut Graph, x: usize, centered: bool, eps: f64, passes: Passes) -> usize {
    let axis = g.nodes[x].shape.len() - 1;
    let (x, variance) =
        if centered { moments(g, x, axis, passes) } else { (x, mean_square(g, x, axis)) };
    let padded = g.map_with(F::Add, variance, eps);
    let scale = unary(g, Unary::Rsqrt, padded);
    g.map(F::Mul, &[x, scale])
}

fn softmax(g: &mut Graph, x: usize, axis: usize, log: bool) -> usize {
    let max = g.reduce(F::Max, x, axis);
    let shifted = g.map(F::Sub, &[x, max]);
    let exp = g.map(F::Exp, &[shifted]);
    if log {
        let log_sum = log_of_sum(g, shifted, exp, axis);
        return g.map(F::Sub, &[shifted, log_sum]);
    }
    let sum = g.reduce(F::Add, exp, axis);
    let scale = g.reciprocal(sum);
    g.map(F::Mul, &[exp, scale])
}

/// The largest term is 1. It is kept apart, so that a rest below its rounding still counts.
fn log_of_sum(g: &mut Graph, shifted: usize, terms: usize, axis: usize) -> usize {
    let is_largest = g.map_with(F::Eq, shifted, 0.0);
    let (zero, one) = (g.constant(0.0, terms), g.constant(1.0, terms));
    let [others, ties] = [[zero, terms], [one, zero]].map(|[largest, other]| {
        let part = g.map(F::Select, &[is_largest, largest, other]);
        g.reduce(F::Add, part, axis)
    });
    let further_ties = g.map_with(F::Sub, ties, 1.0);
    let rest = g.map(F::Add, &[others, further_ties]);
    // log(1 + rest), with what the addition lost put back to first order.
    let sum = g.map_with(F::Add, rest, 1.0);
    let kept = g.map_with(F::Sub, sum, 1.0);
    let lost = g.map(F::Sub, &[rest, kept]);
    let (log, correction) = (g.map(F::Log, &[sum]), g.map(F::Div, &[lost, sum]));
    g.map(F::Add, &[log, correction])
}

fn matmul(g: &mut Graph, a: usize, b: usize, to: &[usize], factors: Factors) -> usize {
    let (batch, m, n) = shape::matrices(to);
    let (a_shape, b_shape, working) = (g.shape(a), g.shape(b), g.working(a));
    let (_, _, k) = shape::matrices(&a_shape);
    if a_shape.contains(&0) || b_shape.contains(&0) {
        return g.push(Kind::Constant(0.0), &[], to, working);
    }
    let kind = Kind::Matmul(factors);
    if shape::count(&b_shape) == k * n {
        // One right operand for the whole batch: its matrices are just more rows.
        let rows = shape::count(batch) * m;
        let operands = [g.reshape(a, &[rows, k]), g.reshape(b, &[k, n])];
        let product = g.push(kind, &operands, &[rows, n], working);
        return g.reshape(product, to);
    }
    let operands =
        [g.broadcast(a, &[batch, &[m, k]].concat()), g.broadcast(b, &[batch, &[k, n]].concat())];
    g.push(kind, &operands, to, working)
}

/// The pixel that a tap of the window at `position` reads, and the guards for padding.
fn tap(
    window: &Window,
    plane: &[usize],
    tap: &[Index],
    position: &[Index],
) -> (Vec<Index>, Vec<Guard>) {
    let along = |side: usize| {
        let pixel = position[side].clone() * window.stride[side] as i64
            + tap[side].clone() * window.dilation[side] as i64
            + -(window.padding[side] as i64);
        (pixel.clone(), Guard::new(pixel, plane[side]))
    };
    (0..2).map(along).unzip()
}

/// A matrix product whose right operand is a view of the image's patches.
fn conv(
    g: &mut Graph,
    operands: &[usize],
    window: &Window,
    groups: usize,
    to: &[usize],
    factors: Factors,
) -> usize {
    let (x, weight) = (operands[0], operands[1]);
    let (image, filter) = (g.shape(x), g.shape(weight));
    let (depth, positions) = (shape::count(&filter[1..]), to[2] * to[3]);
    let y = if image.contains(&0) {
        g.push(Kind::Constant(0.0), &[], to, g.working(x))
    } else {
        let patches_shape = [to[0], groups, depth, positions];
        let i = Index::axes(&patches_shape);
        let within = i[2].unravel(&filter[1..]);
        let (pixel, guards) = tap(window, &image[2..], &within[1..], &i[3].unravel(&to[2..]));
        let channel = i[1].clone() * filter[1] as i64 + within[0].clone();
        let patches =
            g.view(x, &patches_shape, [vec![i[0].clone(), channel], pixel].concat(), guards);
        let filters = g.reshape(weight, &[groups, to[1] / groups, depth]);
        let product =
            matmul(g, filters, patches, &[to[0], groups, to[1] / groups, positions], factors);
        g.reshape(product, to)
    };
    let Some(&bias) = operands.get(2) else { return y };
    let bias = g.reshape(bias, &[to[1], 1, 1]);
    g.map(F::Add, &[y, bias])
}

/// A reduction over a view whose first axis holds the taps.
fn pool(g: &mut Graph, x: usize, window: &Window, function: F, to: &[usize]) -> usize {
    let (windows_shape, stack) = ([&[window.taps()], to].concat(), to.len() - 2);
    let i = Index::axes(&windows_shape);
    let (pixel, guards) =
        tap(window, &g.shape(x)[stack..], &i[0].unravel(&window.size), &i[stack + 1..]);
    let fill = g.push(Kind::Constant(function.identity()), &[], &windows_shape, g.working(x));
    let windows = g.padded(x, &windows_shape, [&i[1..=stack], &pixel].concat(), guards, fill);
    let reduced = g.reduce(function, windows, 0);
    g.reshape(reduced, to)
}

fn shifted(shape: &[usize], axis: usize, by: i64) -> Vec<Index> {
    let mut index = Index::axes(shape);
    index[axis].constant += by;
    index
}

/// `background` with `x` laid over it from `start` along `axis`.
fn place(g: &mut Graph, x: usize, axis: usize, start: usize, background: usize) -> usize {
    let (to, len) = (g.shape(background), g.nodes[x].shape[axis]);
    if len == 0 {
        return background;
    }
    let index = shifted(&to, axis, -(start as i64));
    let guard = Guard::new(index[axis].clone(), len);
    g.padded(x, &to, index, vec![guard], background)
}

/// Joins halves, so that many parts make a shallow tree and no long chain.
fn cat(g: &mut Graph, parts: &[usize], axis: usize, to: &[usize]) -> usize {
    let size =
        |g: &Graph, parts: &[usize]| parts.iter().map(|&part| g.nodes[part].shape[axis]).sum();
    let parts: Vec<usize> =
        parts.iter().copied().filter(|&part| size(g, &[part]) > 0usize).collect();
    if let [only] = parts[..] {
        return only;
    }
    let (left, right) = parts.split_at(parts.len() / 2);
    let [left, right] =
        [left, right].map(|half| cat(g, half, axis, &shape::with_size(to, axis, size(g, half))));
    let (split, index) = (g.nodes[left].shape[axis], Index::axes(to));
    let guard = Guard::new(index[axis].clone(), split);
    let background = g.view(left, to, index, vec![guard]);
    place(g, right, axis, split, background)
}
