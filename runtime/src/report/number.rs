//! Formats numbers, coordinates and graph operations for reports.

use tensor_parity_kernels::DType;
use tensor_parity_kernels::graph::Node;
use tensor_parity_kernels::ops::Op;
use tensor_parity_kernels::tensor::dtype::{self, DTypeKind};
use tensor_parity_kernels::tensor::shape;

/// Formats `x` with `digits` significant digits and no trailing zeros. Only very large and very
/// small numbers get an exponent.
fn significant(x: f64, digits: usize) -> String {
    if !x.is_finite() {
        return x.to_string().replace("inf", "Inf");
    }
    let rounded: f64 = format!("{x:.*e}", digits - 1).parse().unwrap_or(x);
    if rounded == 0.0 || (1e-3..1e6).contains(&rounded.abs()) {
        format!("{rounded}")
    } else {
        format!("{rounded:e}")
    }
}

/// Formats a magnitude or a tolerance with three significant digits. Integers below a million keep
/// all their digits.
pub(crate) fn short(x: f64) -> String {
    significant(x, if x.fract() == 0.0 && x.abs() < 1e6 { 6 } else { 3 })
}

/// Rounds `x` up to two significant digits, so that a tolerance copied from a report is large
/// enough.
pub(crate) fn round_up(x: f64) -> String {
    let mut candidates = (0..).map(|step| significant(x * (1.0 + 0.005 * f64::from(step)), 2));
    candidates
        .find(|text| text.parse().map_or(true, |rounded: f64| rounded >= x || x.is_nan()))
        .unwrap_or_default()
}

/// Formats a tensor element with enough digits to tell it from the adjacent values of `dtype`.
pub(crate) fn value(x: f64, dtype: DType) -> String {
    match dtype::facts(dtype).kind {
        DTypeKind::Mask => (x != 0.0).to_string(),
        DTypeKind::Integer { .. } if x.fract() == 0.0 => format!("{x:.0}"),
        DTypeKind::Integer { .. } => x.to_string(),
        DTypeKind::Float(format) => significant(x, format.decimal_digits()),
    }
}

/// A count and a noun in the singular or plural: "1 kernel", "2 kernels".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats the row-major position `flat` as coordinates, such as `[2, 21]`.
pub(crate) fn index(flat: usize, shape: &[usize]) -> String {
    format!("{:?}", shape::unravel(flat, shape))
}

/// A short label for a table cell: the node's operation, and its name if it has one.
pub(crate) fn label(node: &Node) -> String {
    match (node.op(), own_name(node)) {
        (Op::Scalar(value), _) => format!("scalar {}", short(*value)),
        (op, Some(name)) => format!("{} {name}", op.name()),
        (op, None) => op.name().to_owned(),
    }
}

/// Describes a node inside a sentence: its operation, its name if it has one, and its source line.
pub(crate) fn operation(node: &Node) -> String {
    let name = own_name(node).map(|name| format!(" `{name}`")).unwrap_or_default();
    format!("`{}`{name} ({})", node.op().name(), node.source_line())
}

/// The node's name, unless that only repeats its operation's.
fn own_name(node: &Node) -> Option<&str> {
    node.name().filter(|&name| name != node.op().name() || matches!(node.op(), Op::Input(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_short() {
        let written =
            [0.015625, 1.3e-6, 65504.0, 1234.56, -0.0, f64::NEG_INFINITY, f64::NAN].map(short);
        assert_eq!(written, ["0.0156", "1.3e-6", "65504", "1230", "-0", "-Inf", "NaN"]);
    }

    #[test]
    fn a_suggested_tolerance_is_rounded_up() {
        assert_eq!(
            [0.015625, 2.5e-3, 9.91e-7, 0.0].map(round_up),
            ["0.016", "0.0025", "1e-6", "0"]
        );
    }
}
