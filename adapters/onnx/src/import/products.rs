//! Imports matrix products: `MatMul`, `Gemm` and `Einsum`.

use super::call::{OnnxNode, one, upcast};
use super::{ImportFn, ImportResult};
use tensor_parity::{Error, Expr};

pub(super) fn find(name: &str) -> Option<ImportFn> {
    Some(match name {
        "MatMul" => |call| {
            let a = call.x(0)?;
            one(a.matmul(call.x(1)?).to_dtype(a.dtype()))
        },
        "Gemm" => gemm,
        "Einsum" => einsum,
        _ => return None,
    })
}

fn gemm(call: &OnnxNode<'_>) -> ImportResult {
    let (alpha, beta) = (call.float("alpha", 1.0), call.float("beta", 1.0));
    // Before it is scaled by `alpha`, the product may overflow a 16-bit float, so it is computed in
    // f32. Integers are computed in f64 unless both factors are whole numbers.
    let keeps_dtype = match call.value(0)?.dtype().is_float() {
        true => alpha == 1.0,
        false => alpha.fract() == 0.0 && beta.fract() == 0.0,
    };
    let widen = |x| if keeps_dtype { x } else { upcast(x) };
    let matrix = |position, name| {
        let x = widen(call.x(position)?);
        Ok::<_, Error>(if call.flag(name) && x.shape().len() > 1 { x.transpose(-2, -1) } else { x })
    };
    let scaled = |x: Expr, factor: f64| if factor == 1.0 { x } else { x * factor };
    let product = scaled(matrix(0, "transA")?.matmul(matrix(1, "transB")?), alpha);
    let c = if beta == 0.0 { None } else { call.optional(2)? };
    one(c.map_or(product, |c| product + scaled(widen(c), beta)).to_dtype(call.x(0)?.dtype()))
}

/// An operand or partial result of `Einsum`, with a label for each axis.
#[derive(Clone)]
struct EinsumTerm {
    x: Expr,
    labels: Vec<u8>,
}

/// The axis labels of one term of an `Einsum` equation. A letter is its ASCII code. The `unnamed`
/// axes under `...` are numbered from the last one, so that they line up as in broadcasting.
fn labels(text: &str, unnamed: usize) -> Vec<u8> {
    match text.split_once("...") {
        Some((before, after)) => {
            before.bytes().chain((0..unnamed as u8).rev()).chain(after.bytes()).collect()
        }
        None => text.into(),
    }
}

impl EinsumTerm {
    /// Labels the axes of `x` by `text`, its term of the `Einsum` equation, and takes the diagonal
    /// for each label that occurs more than once.
    fn new(call: &OnnxNode<'_>, text: &str, x: Expr) -> Result<Self, Error> {
        let rank = x.shape().len();
        let labels = labels(text, rank.saturating_sub(labels(text, 0).len()));
        ensure!(labels.len() == rank, "`{text}` does not fit shape {:?}", x.shape());
        let mut term = Self { x, labels };
        while let Some(&twice) = term.labels.iter().find(|&&label| term.axes(&[label]).len() > 1) {
            term = term.diagonal(call, twice);
        }
        Ok(term)
    }

    /// The axes that have these labels, in the order of `labels`.
    fn axes(&self, labels: &[u8]) -> Vec<isize> {
        let all = |label| {
            (0..).zip(&self.labels).filter(move |(_, found)| *found == label).map(|(axis, _)| axis)
        };
        labels.iter().flat_map(all).collect()
    }

    fn select(&self, is_wanted: impl Fn(&u8) -> bool) -> Vec<u8> {
        self.labels.iter().copied().filter(is_wanted).collect()
    }

    fn sizes(&self, labels: &[u8]) -> Vec<usize> {
        self.axes(labels).into_iter().map(|axis| self.x.dim(axis)).collect()
    }

    /// Replaces all axes that have `label` with their diagonal, which becomes the last axis.
    fn diagonal(&self, call: &OnnxNode<'_>, label: u8) -> Self {
        let (others, sizes) = (self.select(|&other| other != label), self.sizes(&[label]));
        let mut seen = std::collections::HashSet::new();
        let mut order = self.axes(&[&others[..], &[label]].concat());
        order.retain(|&axis| seen.insert(axis));
        let labels =
            order[..=others.len()].iter().map(|&axis| self.labels[axis as usize]).collect();
        let step = sizes[1..].iter().fold(1, |step, size| step * size + 1);
        let lines = self.x.permute(order).flatten(others.len() as isize);
        Self { x: call.take(lines, others.len(), (0..sizes[0]).map(|at| at * step)), labels }
    }

    /// Sums over every axis whose label is not in `kept`.
    fn sum_to(mut self, kept: &[u8]) -> Self {
        while let Some(axis) = self.labels.iter().rposition(|label| !kept.contains(label)) {
            self.x = self.x.sum(axis as isize).to_dtype(self.x.dtype());
            self.labels.remove(axis);
        }
        self
    }

    /// Permutes and reshapes the term to `[batch..., rows, columns]`, given the labels of each.
    fn matrices(&self, batch: &[u8], rows: &[u8], columns: &[u8]) -> Expr {
        let [m, n] = [rows, columns].map(|labels| self.sizes(labels).iter().product::<usize>());
        let order = self.axes(&[batch, rows, columns].concat());
        self.x.permute(order).reshape([self.sizes(batch), vec![m, n]].concat())
    }

    /// Multiplies two terms as one batched matmul, summing over the labels that are not `needed`
    /// later.
    fn contract(self, other: Self, needed: &[u8]) -> Self {
        let a = self.sum_to(&[needed, &other.labels].concat());
        let b = other.sum_to(&[needed, &a.labels].concat());
        let shared = a.select(|label| b.labels.contains(label));
        let (batch, summed): (Vec<u8>, Vec<u8>) = shared.iter().partition(|l| needed.contains(l));
        let rows = a.select(|label| !shared.contains(label));
        let columns = b.select(|label| !shared.contains(label));
        let product =
            a.matrices(&batch, &rows, &summed).matmul(b.matrices(&batch, &summed, &columns));
        let shape = [&product.shape()[..batch.len()], &a.sizes(&rows), &b.sizes(&columns)].concat();
        Self { x: product.reshape(shape), labels: [batch, rows, columns].concat() }
    }
}

fn einsum(call: &OnnxNode<'_>) -> ImportResult {
    let (equation, operands) = (call.text("equation", "").replace(' ', ""), call.all()?);
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let count = operands.len();
    ensure!(left.split(',').count() == count, "`{equation}` does not fit its {count} inputs");
    let terms = left.split(',').zip(&operands).map(|(text, &x)| EinsumTerm::new(call, text, x));
    let mut terms = terms.collect::<Result<Vec<_>, Error>>()?;
    let ellipses = terms.iter().map(|term| term.select(|label| !label.is_ascii_alphabetic()));
    let unnamed = ellipses.map(|labels| labels.len()).max().unwrap_or(0);
    // Without `->`, the output has the ellipsis and then the letters that occur once, in order.
    let once = ('A'..='z').filter(|&letter| left.matches(letter).count() == 1);
    let implicit = format!("...{}", String::from_iter(once));
    let wanted = labels(right.unwrap_or(&implicit), unnamed);
    let mut result = terms.remove(0);
    for (at, term) in terms.iter().enumerate() {
        let later = terms[at + 1..].iter().flat_map(|term| &term.labels);
        result = result.contract(term.clone(), &Vec::from_iter(later.chain(&wanted).copied()));
    }
    let result = result.sum_to(&wanted);
    ensure!(result.labels.len() == wanted.len(), "`{equation}` asks for an axis that no input has");
    one(result.x.permute(result.axes(&wanted)).to_dtype(operands[0].dtype()))
}
