//! Lowers matrix products that read a quantised operand directly from its packed blocks, so that
//! the dequantised matrix is never stored.

use crate::ops::prelude::*;
use crate::primitives::MatmulPrecision;

/// Adds a matmul of the primitives `a` and `b` that reads quantised blocks directly. Returns `None`
/// unless one of them is a quantised matrix whose blocks lie along the summed axis.
pub(super) fn lower(g: &mut PrimitiveGraph, [a, b]: [usize; 2], to: &[usize]) -> Option<usize> {
    let (_, depth, columns) = shape::matrices(&g.nodes[b].shape);
    if let Some(weights) = transposed_source(g, b).filter(|id| g.blocks.contains_key(id)) {
        let rows = g.reshape(a, &[shape::count(to) / columns, depth]);
        let product = matmul_nt(g, rows, weights, Some(a));
        return Some(g.reshape(product, to));
    }
    let is_matrix = |x: usize| g.nodes[x].shape.len() == 2;
    if !(g.blocks.contains_key(&a) && is_matrix(a) && is_matrix(b)) {
        return None;
    }
    let rows = transpose(g, b);
    let product = matmul_nt(g, rows, a, transposed_source(g, b));
    Some(transpose(g, product))
}

/// `rows` times the transpose of the quantised matrix `weights`. `source` is a primitive with the
/// same elements as `rows` in the same order, and tells whether they have been rounded to `Q8_K`.
fn matmul_nt(g: &mut PrimitiveGraph, rows: usize, weights: usize, source: Option<usize>) -> usize {
    let left_is_q8_k = source.is_some_and(|source| g.q8_k.contains(&source));
    let ((quant, bytes), [columns, depth]) = (g.blocks[&weights], dims(g, weights));
    // A view of the operand's shape, in which each column points at the first byte of its blocks.
    let index = vec![IndexExpr::axes(&[depth, columns]).remove(1), 0.into()];
    let first_bytes = g.view(bytes, &[depth, columns], index, vec![]);
    let kind = PrimitiveKind::Matmul(MatmulPrecision::Blocks { quant, left_is_q8_k });
    let to = [dims(g, rows)[0], columns];
    g.push(kind, &[rows, first_bytes], &to, DType::F32)
}

fn dims(g: &PrimitiveGraph, matrix: usize) -> [usize; 2] {
    [0, 1].map(|axis| g.nodes[matrix].shape[axis])
}

/// The coordinates at which a view of this shape reads a matrix in order to transpose it.
fn swapped_axes(shape: &[usize]) -> Vec<IndexExpr> {
    IndexExpr::axes(shape).into_iter().rev().collect()
}

fn transpose(g: &mut PrimitiveGraph, matrix: usize) -> usize {
    let [rows, columns] = dims(g, matrix);
    g.view(matrix, &[columns, rows], swapped_axes(&[columns, rows]), vec![])
}

/// The matrix that `x` is the transpose of, if `x` is such a view.
fn transposed_source(g: &PrimitiveGraph, x: usize) -> Option<usize> {
    let node = &g.nodes[x];
    let PrimitiveKind::View { index, guards } = &node.kind else { return None };
    let (&[source], &[rows, columns]) = (&node.operands[..], &node.shape[..]) else { return None };
    let is_whole = guards.is_empty() && g.nodes[source].shape == [columns, rows];
    (is_whole && *index == swapped_axes(&node.shape)).then_some(source)
}
