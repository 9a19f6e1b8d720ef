//! The exact values of the `.approx` instructions, and the bounds that the PTX ISA gives for their errors.
//!
//! An error is relative, or absolute for results below 1 if the ISA's bound is.

use crate::tables::Probe;
use std::f64::consts::PI;

struct Function {
    exact: fn(&[f64]) -> f64,
    /// The base-2 logarithm of the bound.
    bound: f64,
    /// An error is divided by the size of the result, but by no less than this.
    floor: f64,
    is_periodic: bool,
}

impl Function {
    fn of(probe: &Probe) -> Self {
        let words = Vec::from_iter(probe.name.split([' ', '.']));
        let (opcode, format) = (words[0], probe.kernel.results[0].format());
        let (is_bf16, is_f16) = (probe.name.contains(".bf16"), probe.name.contains(".f16"));
        let exact: fn(&[f64]) -> f64 = match opcode {
            "div" => |x| x[0] / x[1],
            "rcp" => |x| x[0].recip(),
            "sqrt" => |x| x[0].sqrt(),
            "rsqrt" => |x| x[0].sqrt().recip(),
            "sin" => |x| x[0].sin(),
            "cos" => |x| x[0].cos(),
            "lg2" => |x| x[0].log2(),
            "ex2" => |x| x[0].exp2(),
            "tanh" => |x| x[0].tanh(),
            _ => panic!("`{opcode}` has no exact function"),
        };
        let (bound, is_absolute) = match opcode {
            // The ISA gives no bounds in f64. With `.ftz`, the operand and the result have 20 fraction bits.
            _ if format.bits() == 64 => (if words.contains(&"ftz") { -19.0 } else { -51.0 }, false),
            "tanh" if is_bf16 => (-8.0, true),
            "tanh" if is_f16 => (-10.987, true),
            "tanh" => (-11.0, false),
            "ex2" if is_bf16 => (-7.0, false),
            "ex2" if is_f16 => (-9.9, false),
            // These bounds are 2 ulp, and an ulp of f32 is at most 2^-23 of a number.
            "ex2" | "div" => (-22.0, false),
            "rcp" | "sqrt" => (-23.0, false),
            "rsqrt" => (-22.9, false),
            "lg2" => (-22.0, true),
            _ => (-20.5, true),
        };
        let floor = if is_absolute { 1.0 } else { format.min_normal() };
        Self { exact, bound, floor, is_periodic: matches!(opcode, "sin" | "cos") }
    }

    /// The bound for these operands. That of a sine or a cosine grows with the angle.
    fn bound_at(&self, operands: &[f64]) -> f64 {
        match operands[0].abs() / PI {
            half_turns if !self.is_periodic || half_turns <= 2.0 => self.bound.exp2(),
            ..=100.0 => (-14.7f64).exp2(),
            _ => f64::INFINITY,
        }
    }

    fn error(&self, found: f64, wanted: f64) -> f64 {
        (found - wanted).abs() / wanted.abs().max(self.floor)
    }
}

/// The operands of each element of a thread's result.
fn by_element(probe: &Probe, operands: &[u64]) -> Vec<Vec<f64>> {
    let values = Vec::from_iter(operands.iter().map(|&word| probe.kernel.results[0].values(word)));
    (0..values[0].len()).map(|at| values.iter().map(|operand| operand[at]).collect()).collect()
}

/// The bound that applies to `largest_error`.
pub fn bound(probe: &Probe) -> f64 {
    Function::of(probe).bound.exp2()
}

/// True if two results could both lie within the bound of one value. Inf and NaN must have equal bits.
pub fn agree(probe: &Probe, operands: &[u64], results: [u64; 2]) -> bool {
    let (function, ty) = (Function::of(probe), probe.kernel.results[0]);
    let ([first, second], bits) = (results.map(|word| ty.values(word)), ty.format().bits());
    by_element(probe, operands).iter().enumerate().all(|(at, operands)| {
        let has_equal_bits = (results[0] ^ results[1]) >> (at as u32 * bits) << (64 - bits) == 0;
        let are_finite = first[at].is_finite() && second[at].is_finite();
        has_equal_bits
            || are_finite
                && function.error(first[at], second[at]) <= 2.0 * function.bound_at(operands)
    })
}

/// The largest error among the cases that the ISA's tightest bound covers. Those are the ones whose
/// operands and exact result are normal numbers with normal reciprocals.
pub fn largest_error(probe: &Probe, results: &[u64]) -> f64 {
    let (function, ty, all_operands) =
        (Function::of(probe), probe.kernel.results[0], probe.operands());
    let least = ty.format().min_normal();
    let is_ordinary = |x: &f64| (least..=least.recip()).contains(&x.abs());
    let mut errors = vec![];
    for (operands, &result) in all_operands.chunks(probe.kernel.operands.len()).zip(results) {
        for (operands, found) in by_element(probe, operands).iter().zip(ty.values(result)) {
            let (exact, is_tightest) =
                ((function.exact)(operands), function.bound_at(operands) == function.bound.exp2());
            if is_tightest && operands.iter().chain([&exact]).all(is_ordinary) {
                errors.push(function.error(found, exact).abs());
            }
        }
    }
    // In this order a NaN is the largest.
    errors.into_iter().max_by(f64::total_cmp).expect("some ordinary operands")
}
