//! Elementwise operations in primitives.

use crate::DType;
use crate::fuse::ir::Function as F;
use crate::fuse::primitive::{Graph, Kind};
use crate::fuse::{Pass, Passes};
use crate::graph::{Binary, Compare, Unary};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

pub(super) fn unary(g: &mut Graph, function: Unary, x: usize) -> usize {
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

pub(super) fn binary(function: Binary) -> F {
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

pub(super) fn compare(g: &mut Graph, relation: Compare, a: usize, b: usize) -> usize {
    match relation {
        Compare::Eq => g.map(F::Eq, &[a, b]),
        Compare::Ne => g.map(F::Ne, &[a, b]),
        Compare::Lt => g.map(F::Lt, &[a, b]),
        Compare::Le => g.map(F::Le, &[a, b]),
        Compare::Gt => g.map(F::Lt, &[b, a]),
        Compare::Ge => g.map(F::Le, &[b, a]),
    }
}

pub(super) fn cast(g: &mut Graph, x: usize, to: DType, passes: Passes) -> usize {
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
