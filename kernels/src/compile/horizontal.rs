//! The `horizontal` pass, which fuses matrix products that share their left operand, such as the Q,
//! K and V projections of attention.

use super::ir::{IrKernel, KernelKind, MatmulKernel};
use crate::primitives::MatmulPrecision;
use std::collections::HashSet;

/// The most matrix products that are merged into one kernel. More would only make its source long.
const MAX_PARTS: usize = 4;
/// The most kernels after a matrix product that are searched for another to merge it with. The
/// limit keeps this pass linear in the number of kernels.
const MAX_DISTANCE: usize = 64;

/// Merges matrix products that have the same left operand and do not depend on one another.
pub(super) fn merge(kernels: &mut Vec<IrKernel>) {
    let mut first = 0;
    while first < kernels.len() {
        let Some(waits) = up_to_sibling(&kernels[first..]) else {
            first += 1;
            continue;
        };
        let mut between: Vec<IrKernel> = kernels.drain(first..first + waits.len()).collect();
        let (other, mut merged) = (between.pop().expect("the second"), between.remove(0));
        if let (KernelKind::Matmul(matmul), KernelKind::Matmul(other)) =
            (&mut merged.work, other.work)
        {
            matmul.parts.extend(other.parts);
        }
        merged.origins.extend(other.origins);
        // Kernels that ran between the two merged products now run after the merged kernel if they
        // depend on the first product, and otherwise before it.
        let (after, before): (Vec<_>, Vec<_>) =
            between.into_iter().zip(&waits[1..]).partition(|x| *x.1);
        let kernel = |(kernel, _)| kernel;
        let order =
            before.into_iter().map(kernel).chain([merged]).chain(after.into_iter().map(kernel));
        kernels.splice(first..first, order);
    }
}

fn are_siblings(a: &IrKernel, b: &IrKernel) -> bool {
    let (KernelKind::Matmul(a), KernelKind::Matmul(b)) = (&a.work, &b.work) else { return false };
    let key = |m: &MatmulKernel| (m.batch, m.rows, m.depth, m.precision, m.parts[0].right.dtype);
    let max_parts =
        if matches!(a.precision, MatmulPrecision::Blocks { .. }) { 1 } else { MAX_PARTS };
    a.left == b.left && key(a) == key(b) && a.parts.len() + b.parts.len() <= max_parts
}

/// Finds the first kernel that can be merged with `kernels[0]`. For each kernel up to and including
/// that one, returns whether it depends on `kernels[0]`, directly or indirectly.
fn up_to_sibling(kernels: &[IrKernel]) -> Option<Vec<bool>> {
    let (first, later) = (&kernels[0], &kernels[1..kernels.len().min(1 + MAX_DISTANCE)]);
    let last = later.iter().rposition(|kernel| are_siblings(first, kernel))?;
    let (mut waits, mut results) = (vec![true], HashSet::<_>::from_iter(first.writes()));
    for kernel in &later[..=last] {
        let is_dependent = kernel.reads().iter().any(|buffer| results.contains(buffer));
        waits.push(is_dependent);
        if is_dependent {
            results.extend(kernel.writes());
        } else if are_siblings(first, kernel) {
            return Some(waits);
        }
    }
    None
}
