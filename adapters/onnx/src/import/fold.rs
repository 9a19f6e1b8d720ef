//! Constant folding of arithmetic on shapes, whose results later nodes need at import time.

use super::ImportResult;
use super::scope::{ImportScope, ImportedValue, MAX_INTEGER, has_huge_integer};
use crate::proto;
use std::rc::Rc;
use tensor_parity::{Case, DType, Eager, HostTensor};

/// Computes the outputs of a node whose operands are all known, by importing it into a temporary
/// graph and running that eagerly.
///
/// A float output that is inexact, or comes from an inexact operand, is returned as
/// [`ImportedValue::Rounded`], so that the budget still accounts for its rounding error.
pub(super) fn outputs(
    scope: &ImportScope<'_>,
    node: &proto::NodeProto,
    operands: &[(&str, ImportedValue)],
) -> ImportResult {
    let known = || operands.iter().filter_map(|(name, value)| Some((*name, value.known().ok()?)));
    // Models write "to the end" of a slice as `i64::MAX`, but a graph only holds integers up to
    // 2^53. Around an operator that only moves elements, clamp such values and then restore them.
    let moves_an_end = matches!(
        &node.op_type[..],
        "Unsqueeze" | "Squeeze" | "Concat" | "Reshape" | "Gather" | "Slice"
    ) && known().any(|(_, x)| has_huge_integer(x));
    let with_ends = |x: &HostTensor, end: i64| {
        if !moves_an_end || x.dtype() != DType::I64 {
            return x.clone();
        }
        let limit = |x: i64| if x.saturating_abs() >= MAX_INTEGER { x.signum() * end } else { x };
        HostTensor::from_vec(x.to_f64_vec().iter().map(|&x| limit(x as i64)).collect(), x.shape())
    };

    let mut results = Ok(vec![]);
    let case = Case::with_seed(DType::F32, 0, |g| {
        let inner = ImportScope::new(g, scope.model);
        for (name, x) in known() {
            inner.define(name, ImportedValue::Constant(with_ends(x, MAX_INTEGER)));
        }
        let nibbles = node.input.iter().filter(|name| scope.nibbles.borrow().contains(*name));
        inner.nibbles.borrow_mut().extend(nibbles.cloned());
        results = super::apply(&inner, node);
        let traced = results.iter().flatten().filter_map(|value| value.known().err());
        // A graph needs an output, even if the operator returned only constants.
        Vec::from_iter(traced.chain([inner.integers(&[])]))
    });
    let mut computed = case.outputs_of(&Eager)?.into_iter().zip(case.exact());
    let was_rounded = operands.iter().any(|(_, value)| matches!(value, ImportedValue::Rounded(..)));
    let fold = |(output, value): (usize, ImportedValue)| {
        let (x, is_exact) = match value.known() {
            Ok(x) => (x.clone(), true),
            Err(_) => {
                let (x, exact) = computed.next().expect("an output for each");
                (with_ends(&x, i64::MAX), x.to_f64_vec() == exact.to_f64_vec())
            }
        };
        match x.dtype().is_float() && (was_rounded || !is_exact) {
            true => ImportedValue::Rounded(x, Rc::new(node.clone()), output),
            false => ImportedValue::Constant(x),
        }
    };
    Ok(results?.into_iter().enumerate().map(fold).collect())
}
