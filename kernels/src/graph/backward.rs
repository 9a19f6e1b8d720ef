//! The backward pass, which adds more nodes to the same graph.
//!
//! Each operation's `gradient` is written as a correct backward kernel computes it: from the values
//! that a forward pass saves, and with the roundings that such a kernel may make. The budget of the
//! new nodes therefore admits such kernels.

use super::{Expr, Node};
use crate::ops::operation::GradientStep;
use crate::ops::{Composite, Op, Operand};
use crate::{Result, bail, ensure};
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

impl Expr {
    /// The gradient with respect to `x`, given the gradient `dy` of this tensor. It is what
    /// PyTorch's `torch.autograd.grad(y, x, dy)` returns. `x` may be any float tensor that this one
    /// is computed from, and `dy` may be a number.
    ///
    /// # Panics
    /// If there is no such gradient, or if the path from `x` to this tensor leads through an
    /// operation that a closure defines ([`map`](Self::map) or [`custom`](Self::custom)).
    #[track_caller]
    pub fn grad(self, x: Self, dy: impl Into<Operand>) -> Self {
        self.grads(&[x], dy)[0]
    }

    /// Like [`grad`](Self::grad), for each of `xs`. The gradients share one backward pass.
    #[track_caller]
    pub fn grads(self, xs: &[Self], dy: impl Into<Operand>) -> Vec<Self> {
        match self.at_callers_line(|| self.backward(xs, dy.into())) {
            Ok(gradients) => gradients,
            Err(error) => panic!("grad: {error}"),
        }
    }

    /// The same values, through which no gradient flows back.
    #[track_caller]
    pub fn detach(self) -> Self {
        self.result_of(Composite::Detached, &[])
    }

    fn backward(self, xs: &[Self], dy: Operand) -> Result<Vec<Self>> {
        let is_one_graph = xs.iter().chain(dy.tensor().as_ref()).all(|x| x.graph == self.graph);
        ensure!(is_one_graph, "the operands belong to different graphs");
        if let Some(x) = xs.iter().chain([&self]).find(|x| !x.dtype().is_float()) {
            bail!("{} is {}, and only floats have gradients", x.label(), x.dtype());
        }
        let shape = self.shape();
        let dy = match dy.tensor().map(Self::shape) {
            None => self.rounded(dy, self.dtype()).broadcast_as(&shape),
            Some(given) if given == shape => self.tensor(dy, self.dtype()),
            Some(given) => bail!(
                "dy has shape {given:?}, but the tensor that it is the gradient of has {shape:?}"
            ),
        };
        let (path, mut gradients) = (self.paths_from(xs), BTreeMap::from([(self.node, dy)]));
        for (&id, node) in path.iter().rev() {
            let Some(&dy) = gradients.get(&id) else { continue };
            let operands = &Vec::from_iter(node.operands.iter().map(|&node| Self { node, ..self }));
            let (y, shared) = (Self { node: id, ..self }, &OnceCell::new());
            for slot in grad_slots(node).filter(|&slot| path.contains_key(&node.operands[slot])) {
                let step = GradientStep { operands, slot, x: operands[slot], y, dy, shared };
                let Some(part) = node.op().operation().gradient(&step) else {
                    bail!("{} has no gradient", y.label())
                };
                let part = part.to_dtype(step.x.dtype());
                let sum = |sum: &mut Self| *sum = (*sum + part).to_dtype(part.dtype());
                gradients.entry(node.operands()[slot]).and_modify(sum).or_insert(part);
            }
        }
        let gradient = |&x: &Self| {
            let Some(gradient) = gradients.get(&x.node) else {
                let (y, x) = (self.label(), x.label());
                bail!("{y} is not computed from {x}, or only through integers, masks and `detach`")
            };
            Ok(gradient.result_of(Composite::Gradient, &[self, x, dy]))
        };
        xs.iter().map(gradient).collect()
    }

    /// The nodes that the backward pass may visit, by index: those of `xs`, and the float nodes up
    /// to this one that depend differentiably on any of them.
    fn paths_from(self, xs: &[Self]) -> BTreeMap<usize, Node> {
        let mut path = BTreeMap::new();
        for id in xs.iter().map(|x| x.node).min().unwrap_or(self.node)..=self.node {
            let node = Self { node: id, ..self }.definition();
            let is_reached = grad_slots(&node).any(|slot| path.contains_key(&node.operands[slot]));
            if is_reached && node.dtype().is_float() || xs.iter().any(|x| x.node == id) {
                path.insert(id, node);
            }
        }
        path
    }

    /// The tensor's name, or else its operation's, with its source line. For error messages.
    fn label(self) -> String {
        let node = self.definition();
        format!("`{}` ({})", node.name().unwrap_or(node.op.name()), node.source_line())
    }
}

/// The indices of the operands that a node passes its gradient to.
fn grad_slots(node: &Node) -> Range<usize> {
    match node.op() {
        Op::Composite(composite) if composite.has_own_gradient() => 1..node.operands().len(),
        Op::Composite(Composite::Detached) => 0..0,
        Op::Composite(_) => 0..1,
        _ => 0..node.operands().len(),
    }
}
