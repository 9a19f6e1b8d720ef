//! Lowers matrix products that read a quantised operand directly from its packed blocks, so that
//! the dequantised matrix is never stored.

use crate::ops::prelude::*;
use crate::primitives::MatmulPrecision;
use crate::primitives::index::{IndexFactor, LoopVar};
use crate::tensor::quant::{Quant, layout};

/// The most views and reshapes between a quantised tensor and a product that reads its blocks. The
/// index expression of a longer chain could grow very large.
const MAX_VIEWS: usize = 12;

/// Adds a matmul of the primitives `a` and `b` that reads quantised blocks directly. Returns `None`
/// unless one of them is a quantised matrix whose blocks lie along the summed axis.
pub(super) fn lower(g: &mut PrimitiveGraph, [a, b]: [usize; 2], to: &[usize]) -> Option<usize> {
    let (b_batch, depth, columns) = shape::matrices(&g.nodes[b].shape);
    if g.blocks.is_empty() || shape::count(b_batch) > 1 {
        return None;
    }
    let a = g.reshape(a, &[shape::count(to) / columns, depth]);
    let b = g.reshape(b, &[depth, columns]);
    let b = transpose(g, b);
    let product = matmul_nt(g, a, b).or_else(|| matmul_nt(g, b, a).map(|x| transpose(g, x)))?;
    Some(g.reshape(product, to))
}

/// `rows` times the transpose of `weights`, if each row of `weights` is a series of consecutive
/// blocks of a quantised tensor.
fn matmul_nt(g: &mut PrimitiveGraph, rows: usize, weights: usize) -> Option<usize> {
    let (values, start) = row_starts(g, weights, |id| g.blocks.contains_key(&id))?;
    let ((quant, bytes), [columns, depth]) = (g.blocks[&values], dims(g, weights));
    let mut has_lookup = false;
    start.visit(&mut |atom| has_lookup |= matches!(atom, IndexFactor::Lookup { .. }));
    if has_lookup || !has_whole_blocks(&start, depth, quant) {
        return None;
    }
    let left_is_q8_k = row_starts(g, rows, |id| g.q8_k.contains(&id))
        .is_some_and(|(_, start)| has_whole_blocks(&start, depth, Quant::Q8_K));

    // A view of the operand's shape, in which each column points at the first byte of its blocks.
    let (layout, column) = (layout::of(quant), IndexExpr::axes(&[depth, columns]).remove(1));
    let first_block = start.substitute(&|_| Some(column.clone())).div(layout.len as i64);
    let bytes = g.reshape(bytes, &[shape::count(&g.nodes[bytes].shape)]);
    let index = vec![first_block * layout.bytes as i64];
    let first_bytes = g.view(bytes, &[depth, columns], index, vec![]);
    let kind = PrimitiveKind::Matmul(MatmulPrecision::Blocks { quant, left_is_q8_k });
    let to = [dims(g, rows)[0], columns];
    Some(g.push(kind, &[rows, first_bytes], &to, DType::F32))
}

/// Follows `matrix` back through views and reshapes to a primitive for which `is_source` is true.
/// If each row of `matrix` is contiguous there, returns that primitive and the row-major position
/// at which the row `LoopVar::Axis(0)` starts in it.
fn row_starts(
    g: &PrimitiveGraph,
    matrix: usize,
    is_source: impl Fn(usize) -> bool,
) -> Option<(usize, IndexExpr)> {
    let (mut id, along_row) = (matrix, LoopVar::Axis(1));
    let mut position = IndexExpr::ravel(&IndexExpr::axes(&g.nodes[id].shape), &g.nodes[id].shape);
    for _ in 0..=MAX_VIEWS {
        let node = &g.nodes[id];
        if is_source(id) {
            let is_contiguous = position.stride(along_row) == Some(1);
            return is_contiguous.then(|| (id, position.without(along_row)));
        }
        id = *node.operands.first().filter(|&&operand| g.nodes[operand].dtype == node.dtype)?;
        match &node.kind {
            PrimitiveKind::Reshape => {}
            PrimitiveKind::View { index, guards } if guards.is_empty() => {
                let coordinates = position.unravel(&node.shape);
                let replace = |var| match var {
                    LoopVar::Axis(axis) => Some(coordinates[axis].clone()),
                    _ => None,
                };
                let index = Vec::from_iter(index.iter().map(|index| index.substitute(&replace)));
                position = IndexExpr::ravel(&index, &g.nodes[id].shape);
            }
            _ => return None,
        }
    }
    None
}

/// Whether the `len` elements from the row-major position `start` on are whole blocks of `quant`.
fn has_whole_blocks(start: &IndexExpr, len: usize, quant: Quant) -> bool {
    start.is_multiple_of(quant.block_len() as i64) && len.is_multiple_of(quant.block_len())
}

fn dims(g: &PrimitiveGraph, matrix: usize) -> [usize; 2] {
    [0, 1].map(|axis| g.nodes[matrix].shape[axis])
}

fn transpose(g: &mut PrimitiveGraph, matrix: usize) -> usize {
    let [rows, columns] = dims(g, matrix);
    let index = IndexExpr::axes(&[columns, rows]).into_iter().rev().collect();
    g.view(matrix, &[columns, rows], index, vec![])
}
