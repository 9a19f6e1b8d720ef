//! Translates softmax, norms, matmul, convolution, pooling and attention into burn calls.

use crate::convert::to_burn;
use crate::lower::BurnNode;
use crate::value::BurnValue;
use burn::tensor::ops::{AttentionModuleOptions, AvgPoolOptions, ConvOptions, MaxPoolOptions};
use burn::tensor::{Bool, DType as BurnType, Float, Tensor, activation, module};
use tensor_parity::graph::{AttentionForm, Composite, Node, Op, Window};
use tensor_parity::{DType, Error, HostTensor};

/// True if `node` is a composite operation, such as attention, that is translated for burn as a
/// whole, and not through the simpler operations that the graph decomposes it into.
pub(crate) fn is_native(node: &Node) -> bool {
    match node.op() {
        Op::Composite(Composite::Tril(_) | Composite::Triu(_)) => node.dtype() != DType::Bool,
        Op::Composite(
            Composite::Attention(_)
            | Composite::Logsumexp(_)
            | Composite::IndexAdd(_)
            | Composite::Gradient,
        ) => true,
        _ => false,
    }
}

impl BurnNode<'_> {
    pub fn layer<const D: usize>(&mut self) -> Result<BurnValue, Error> {
        let (node, last) = (self.node, self.operands.len() - 1);
        let result: Tensor<D> = match *node.op() {
            Op::Softmax { axis, log: false } => activation::softmax(self.take(0)?, axis),
            Op::Softmax { axis, log: true } => activation::log_softmax(self.take(0)?, axis),
            Op::Norm { centered, eps, weight, bias } => {
                let x = self.take::<D, Float>(0)?;
                let weight = weight.then(|| self.take::<1, Float>(1)).transpose()?;
                if centered {
                    let weight = weight.unwrap_or_else(|| {
                        Tensor::ones([x.dims()[D - 1]], (self.device, x.dtype()))
                    });
                    module::layer_norm(x, weight, bias.then(|| self.take(last)).transpose()?, eps)
                } else {
                    // burn has RMS norm only as a module. Like that module, take the mean in f32 or
                    // f64.
                    let wide = if node.dtype() == DType::F64 { x.dtype() } else { BurnType::F32 };
                    let mean_square = x.clone().cast(wide).square().mean_dim(D - 1);
                    let root = (mean_square + eps).sqrt().cast(x.dtype());
                    weight.into_iter().fold(x / root, |unit, weight| unit * weight.unsqueeze())
                }
            }
            // burn has no logsumexp. The maximum that is subtracted for stability is detached, so
            // that no gradient flows through it.
            Op::Composite(Composite::Logsumexp(axis)) => {
                let x = self.take::<D, Float>(0)?;
                let max = x.clone().detach().max_dim(axis);
                let shift = max.clone().mask_fill(max.is_inf(), 0.0);
                (x - shift.clone()).exp().sum_dim(axis).log() + shift
            }
            Op::Matmul => self.take::<D, Float>(0)?.matmul(self.take(1)?),
            Op::Conv2d { window: Window { stride, padding, dilation, .. }, groups } => {
                let (x, weight) = (self.take(0)?, self.take(1)?);
                let bias = (last == 2).then(|| self.take(2)).transpose()?;
                let options = ConvOptions::new(stride, padding, dilation, groups);
                return Ok(module::conv2d(x, weight, bias, options).into());
            }
            Op::MaxPool2d(ref window) | Op::AvgPool2d(ref window) => return self.pool::<D>(window),
            Op::Composite(Composite::Attention(form)) => return self.attention(form),
            _ => bail!("it has no such operation"),
        };
        Ok(result.into())
    }

    /// burn's pooling needs four axes, so any other rank is reshaped to four and back.
    fn pool<const D: usize>(&mut self, window: &Window) -> Result<BurnValue, Error> {
        let Window { size, stride, padding, dilation } = *window;
        let (stack, plane) = self.operands[0].shape().split_at(D - 2);
        let x = match D {
            4 => self.take(0)?,
            _ => self.value::<Float>(0)?.reshaped(&[1, stack.iter().product(), plane[0], plane[1]]),
        };
        let padding = padding.map(|side| (side, side));
        let y = BurnValue::from(if matches!(self.node.op(), Op::MaxPool2d(_)) {
            let defaults = MaxPoolOptions::new(size);
            module::max_pool2d(x, MaxPoolOptions { stride, padding, dilation, ..defaults })
        } else {
            let defaults = AvgPoolOptions { count_include_pad: true, ..AvgPoolOptions::new(size) };
            module::avg_pool2d(x, AvgPoolOptions { stride, padding, ..defaults })
        });
        Ok(if D == 4 { y } else { y.reshaped::<D, Float>(self.node.shape()).into() })
    }

    fn attention(&mut self, form: AttentionForm) -> Result<BurnValue, Error> {
        let q = self.take::<4, Float>(0)?;
        let (k, v) = (self.take::<4, Float>(1)?, self.take::<4, Float>(2)?);
        let ([batch, heads, queries, _], keys) = (q.dims(), k.dims()[2]);
        // For grouped-query attention, repeat each key or value head for the queries that share it.
        let for_each_head = |x: Tensor<4>| match x.dims() {
            [_, shared, ..] if shared == heads => x,
            [_, shared, _, width] => x
                .unsqueeze_dim::<5>(2)
                .expand([batch, shared, heads / shared, keys, width])
                .reshape([batch, heads, keys, width]),
        };
        // burn aligns its causal mask with the last key, and its masks are true for the keys that a
        // query must not attend to.
        let is_causal =
            (form.least_offset, form.most_offset) == (None, Some(keys as i64 - queries as i64));
        let (logits, mut hidden, mut bias) = ([batch, heads, queries, keys], None, None);
        if !is_causal && form.least_offset.or(form.most_offset).is_some() {
            let seen = form.least_offset.unwrap_or(i64::MIN)..=form.most_offset.unwrap_or(i64::MAX);
            let is_hidden = |at| !seen.contains(&((at % keys) as i64 - (at / keys) as i64));
            let band = (0..queries * keys).map(is_hidden).collect();
            let band = HostTensor::from_vec(band, [1, 1, queries, keys]);
            hidden = Some(to_burn::<4, Bool>(&band, self.device)?.expand(logits));
        }
        match self.operands.get(3).map(|mask| mask.dtype()) {
            Some(DType::Bool) => {
                let masked = self.take::<4, Bool>(3)?.bool_not().expand(logits);
                hidden = hidden.into_iter().chain([masked]).reduce(Tensor::bool_or);
            }
            Some(_) => bias = Some(self.take::<4, Float>(3)?.cast(q.dtype()).expand(logits)),
            None => {}
        }
        let is_default = form.scale == 1.0 / (q.dims()[3] as f64).sqrt();
        let scale = (!is_default).then_some(form.scale);
        let options = AttentionModuleOptions { scale, softcap: form.softcap, is_causal };
        Ok(module::attention(q, for_each_head(k), for_each_head(v), hidden, bias, options).into())
    }
}
