//! Layers that are decomposed into other operations: `logsumexp`, `cross_entropy` and `group_norm`.

use crate::ops::prelude::*;

/// The target that marks a row as having no loss: PyTorch's default `ignore_index`.
const IGNORED: f64 = -100.0;

impl Expr {
    /// `log(sum(exp(x)))` along an axis, computed without overflow.
    #[track_caller]
    pub fn logsumexp(self, axis: isize) -> Self {
        self.logsumexp_keepdim(axis).squeeze(axis)
    }

    /// Like [`logsumexp`](Self::logsumexp), but keeps the axis with size 1.
    #[track_caller]
    pub fn logsumexp_keepdim(self, axis: isize) -> Self {
        let (x, at) = (self.to_float(), self.axis("logsumexp", axis));
        let wide = x.to_working();
        let max = if x.dim(axis) == 0 { wide.sum_keepdim(axis) } else { wide.max_keepdim(axis) };
        // An infinite maximum is not subtracted, since that would give NaN.
        let shift = max.masked(max.abs().ne(f64::INFINITY));
        let sum = (wide - shift).exp().sum_keepdim(axis).storable_in(x.dtype());
        let log = sum.log().storable_in(x.dtype());
        (log + shift).to_dtype(x.dtype()).result_of(Composite::Logsumexp(at), &[x])
    }

    /// The cross-entropy loss of each row of logits along the class axis, as with PyTorch's
    /// `reduction="none"`.
    ///
    /// `targets` has a class index for each row, where -100 means that the row's loss is zero.
    /// Alternatively it has the shape of the logits, and holds probabilities.
    ///
    /// With three or more axes, the shape of the targets decides which is the class axis. Logits of
    /// shape `[batch, classes, length]` with targets of shape `[batch, length]` have the classes on
    /// axis 1, as in PyTorch. Logits of shape `[batch, length, classes]` with the same targets have
    /// them on the last axis, as in a language model.
    ///
    /// # Panics
    /// If the targets fit neither axis, or fit both, as probabilities always do with three or more
    /// axes. Reshape such logits to `[rows, classes]`.
    #[track_caller]
    pub fn cross_entropy(self, targets: Self) -> Self {
        let (shape, last, given) = (self.shape(), self.axis("cross_entropy", -1), targets.shape());
        let fits = |classes: usize| match targets.dtype() {
            DType::Bool => false,
            dtype if dtype.is_float() => given == shape,
            _ => given == [&shape[..classes], &shape[classes + 1..]].concat(),
        };
        // With only one logit for each batch item, both axes give the same loss.
        let axes_differ = last > 1 && shape[1..].iter().any(|&size| size != 1);
        match (axes_differ && fits(1), fits(last)) {
            (false, true) => self.cross_entropy_of_last_axis(targets),
            (true, false) => {
                let order = Vec::from_iter([0].into_iter().chain(2..=last as isize).chain([1]));
                self.permute(order).cross_entropy_of_last_axis(targets)
            }
            (true, true) => panic!(
                "cross_entropy: with logits of shape {shape:?} and targets of shape {given:?}, the classes may be on \
                 axis 1, where PyTorch has them, or on the last axis; reshape the logits to [rows, classes]"
            ),
            (false, false) => panic!(
                "cross_entropy: the targets are {} {given:?}, but logits of shape {shape:?} need integers of that shape \
                 without the axis of classes, such as {:?}, or floats of the logits' shape",
                targets.dtype(),
                &shape[..last]
            ),
        }
    }

    #[track_caller]
    fn cross_entropy_of_last_axis(self, targets: Self) -> Self {
        if targets.dtype().is_float() {
            let operands = floats([Some(self), Some(targets)]);
            let loss = -(operands[0].log_softmax(-1) * operands[1]).sum(-1);
            return loss.result_of(Composite::CrossEntropy, &operands);
        }
        let (x, targets) = (self.to_float(), targets.to_indices());
        let has_loss = targets.ne(IGNORED);
        let chosen =
            x.log_softmax(-1).gather(targets.masked(has_loss).unsqueeze(-1), -1).squeeze(-1);
        (-chosen).masked(has_loss).result_of(Composite::CrossEntropy, &[x, targets])
    }

    /// Splits the channels of a `[batch, channels, ..]` tensor into `groups` groups and normalises
    /// each. It then applies a weight and a bias for each channel, either of which may be `None`.
    #[track_caller]
    pub fn group_norm(
        self,
        groups: usize,
        weight: impl Into<Option<Self>>,
        bias: impl Into<Option<Self>>,
        eps: f64,
    ) -> Self {
        let (shape, weight, bias) = (self.shape(), weight.into(), bias.into());
        assert!(
            shape.len() >= 2 && groups > 0 && shape[1].is_multiple_of(groups),
            "group_norm: axis 1 of shape {shape:?} does not split into {groups} groups"
        );
        let is_valid = eps >= 0.0 && eps.is_finite();
        assert!(is_valid, "group_norm: eps is {eps}, but must be finite and 0 or more");
        let operands = floats([Some(self), weight, bias]);
        let dtype = operands[0].dtype();
        let lines = operands[0].reshape([shape[0], groups, shape::count(&shape[1..]) / groups]);
        let mut y =
            lines.to_working().storable_in(dtype).layer_norm(None, None, eps).reshape(&shape);
        for (slot, by) in operands[1..].iter().enumerate() {
            let (given, is_weight) = (by.shape(), slot == 0 && weight.is_some());
            let what = if is_weight { "weight" } else { "bias" };
            assert!(
                given == shape[1..2],
                "group_norm: the {what} has shape {given:?}, but there are {} channels",
                shape[1]
            );
            let by = by.reshape([given, vec![1; shape.len() - 2]].concat());
            y = if is_weight { y.storable_in(dtype) * by } else { y.storable_in(dtype) + by };
        }
        let (weight, bias) = (weight.is_some(), bias.is_some());
        y.to_dtype(dtype).result_of(Composite::GroupNorm { groups, eps, weight, bias }, &operands)
    }
}
