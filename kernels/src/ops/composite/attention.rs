//! `attention` and its gradient, decomposed as correct kernels compute them. The logits and the
//! softmax are in the working type (f32, or f64 in f64 tests), and the weights may be rounded to
//! the dtype before they are multiplied by the values.

use super::AttentionForm;
use crate::graph::trace::with_trace;
use crate::ops::class;
use crate::ops::prelude::*;

/// The options of [`Expr::attention`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Attention {
    is_causal: bool,
    first_position: isize,
    scale: Option<f64>,
    mask: Option<Expr>,
    window: Option<usize>,
    softcap: Option<f64>,
}

impl Attention {
    /// Attention in which each query attends to every key, with the scale `1 / sqrt(width)`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Masks the keys after each query's own position. As in PyTorch, the first query is aligned
    /// with the first key, unless [`first_position`](Self::first_position) moves it.
    pub fn causal(self) -> Self {
        Self { is_causal: true, ..self }
    }

    /// Sets the position of the first query among the keys. With a KV cache, that is the number of
    /// keys minus the number of queries.
    pub fn first_position(self, position: isize) -> Self {
        Self { first_position: position, ..self }
    }

    /// Sets the factor that the products of queries and keys are multiplied by.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Applies a mask that broadcasts to `[batch, heads, queries, keys]`. A `bool` mask is true
    /// where a query attends to a key. A float mask is added to the logits.
    pub fn mask(self, mask: Expr) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// Limits each query to the keys that are less than `len` positions from its own (a sliding
    /// window). With [`causal`](Self::causal), those are the last `len` keys, including the query's
    /// own position.
    pub fn window(self, len: usize) -> Self {
        Self { window: Some(len), ..self }
    }

    /// Replaces each logit `s` with `cap * tanh(s / cap)`, before the mask is applied.
    pub fn softcap(self, cap: f64) -> Self {
        Self { softcap: Some(cap), ..self }
    }

    /// The options as the graph stores them, with the causal mask and the window as limits on
    /// `key - query`. `width` is the head dimension, which gives the default scale.
    fn form(self, width: usize) -> AttentionForm {
        /// More positions than any tensor has. Clamping to it keeps the offsets from overflowing.
        const FAR: i64 = 1 << 41;
        let first = (self.first_position as i64).clamp(-FAR, FAR);
        let behind = self.window.map(|len| len.min(2 * FAR as usize) as i64 - 1);
        let ahead = if self.is_causal { Some(0) } else { behind };
        let scale = self.scale.unwrap_or(1.0 / (width.max(1) as f64).sqrt());
        let least_offset = behind.map(|behind| first - behind);
        let most_offset = ahead.map(|ahead| first + ahead);
        AttentionForm { scale, softcap: self.softcap, least_offset, most_offset }
    }
}

impl Expr {
    /// `softmax(q @ k^T * scale) @ v`, where this tensor is `q` and all three have the shape
    /// `[batch, heads, positions, width]`. `k` and `v` may have fewer heads, each of which is then
    /// shared by consecutive heads of `q` (grouped-query attention). A query whose keys are all
    /// masked gives zeros.
    ///
    /// A kernel has to keep its logits and sums in `f32`. It may work in tiles, and may round the
    /// scaled queries and the weights to the dtype. Results that a NaN or Inf in a masked key or
    /// value could reach are not judged.
    #[track_caller]
    pub fn attention(self, k: Self, v: Self, options: Attention) -> Self {
        let [q, k, v] = floats([self, k, v].map(Some))[..] else { unreachable!("three are given") };
        assert!(options.window != Some(0), "attention: a window of 0 positions holds no key");
        let (form, mask) = (options.form(q.shape().last().copied().unwrap_or(1)), options.mask);
        let types = [q.result_type(), k.result_type(), v.result_type()];
        if let Err(error) = form.result(types.each_ref(), mask.map(Self::result_type).as_ref()) {
            panic!("attention: {error}");
        }
        mask.inspect(|mask| mask.mark_as_mask());
        self.at_callers_line(|| {
            let steps = AttentionSteps { form, q, k, mask };
            let weights = steps.weights().storable_in(q.dtype());
            let to = shape::with_size(&q.shape(), 3, v.dim(3));
            let y = steps.grouped(weights).matmul(v.to_working()).reshape(to);
            let operands = Vec::from_iter([q, k, v].into_iter().chain(mask));
            y.to_dtype(q.dtype()).result_of(Composite::Attention(form), &operands)
        })
    }

    /// If this tensor is an input, or a view or cast of one, records that input as an attention
    /// mask. The `stress` option then also tests the kernel with whole rows of it masked out.
    fn mark_as_mask(self) {
        with_trace(self.graph, |trace| {
            let is_copy = |op: &Op| matches!(class(op), OpClass::Move | OpClass::Conversion);
            let mut node = trace.builder.node(self.node);
            while is_copy(node.op()) && node.operands().len() == 1 {
                node = trace.builder.node(node.operands()[0]);
            }
            if let Op::Input(position) = *node.op() {
                trace.masks.insert(position);
            }
            Ok(())
        });
    }
}

/// The steps that attention and its gradient share. All are computed in f32, or in f64 in f64
/// tests.
#[derive(Clone, Copy)]
struct AttentionSteps {
    form: AttentionForm,
    q: Expr,
    k: Expr,
    mask: Option<Expr>,
}

impl AttentionSteps {
    /// Reshapes `x` so that the query heads which share a key head become more rows of one head.
    fn grouped(self, x: Expr) -> Expr {
        let shared = self.k.dim(1);
        x.reshape([x.dim(0), shared, x.dim(1) / shared * x.dim(2), x.dim(3)])
    }

    /// The dot product of each row of `rows` with each row of `per_key`, as in `q @ k^T` or
    /// `dy @ v^T`. The result has the shape `[batch, heads, queries, keys]`.
    fn products(self, rows: Expr, per_key: Expr) -> Expr {
        let products = self.grouped(rows.to_working()).matmul(per_key.to_working().transpose(2, 3));
        products.reshape([rows.dim(0), rows.dim(1), rows.dim(2), per_key.dim(2)])
    }

    /// The logits after the scale and the softcap, but before the mask.
    fn logits(self) -> Expr {
        let logits = (self.products(self.q, self.k) * self.form.scale)
            .result_of(Composite::Logits(self.form), &[self.q, self.k]);
        self.form.softcap.map_or(logits, |cap| (logits / cap).tanh() * cap)
    }

    /// A mask of the keys that each query attends to. `None` if nothing is masked.
    fn visible(self, logits: Expr) -> Option<Expr> {
        let offsets = logits.diagonals("attention");
        let unmasked = self.mask.map(|mask| {
            if mask.dtype() == DType::Bool { mask } else { mask.ne(f64::NEG_INFINITY) }
        });
        let above = self.form.least_offset.map(|least| offsets.ge(least as f64));
        let below = self.form.most_offset.map(|most| offsets.le(most as f64));
        [above, below, unmasked].into_iter().flatten().reduce(|a, b| a & b)
    }

    /// The logits plus a float mask, with -Inf for the keys that are not `visible`. A row with no
    /// visible key gets zeros instead, so that its softmax is not NaN.
    fn masked(self, logits: Expr, visible: Option<Expr>) -> Expr {
        let bias = self.mask.filter(|mask| mask.dtype().is_float());
        let logits = bias.map_or(logits, |bias| logits + bias.to_dtype(logits.dtype()));
        let Some(visible) = visible.filter(|_| logits.dim(3) > 0) else { return logits };
        let sees_any = if visible.shape().is_empty() { visible } else { visible.max_keepdim(-1) };
        visible.where_cond(logits, logits.filled(&[], f64::NEG_INFINITY).masked(sees_any))
    }

    fn weights(self) -> Expr {
        let logits = self.logits();
        let visible = self.visible(logits);
        let weights = self.masked(logits, visible).softmax(-1);
        visible.map_or(weights, |visible| weights.masked(visible))
    }
}

/// The gradients of `q`, `k`, `v` and the mask, as FlashAttention's backward pass computes them.
/// The weights are recomputed from a saved log-sum-exp, with logits that may be rounded differently
/// from the forward pass's. The row term `sum(dy * y)` comes from the saved output.
pub(super) fn gradients(form: AttentionForm, step: &GradientStep<'_>) -> Vec<Expr> {
    let GradientStep { operands, y, dy, .. } = *step;
    let (q, k, v, mask) = (operands[1], operands[2], operands[3], operands.get(4).copied());
    let steps = AttentionSteps { form, q, k, mask };
    let (logits, dtype) = (steps.logits(), q.dtype());
    let visible = steps.visible(logits);
    let saved = steps.masked(steps.logits(), visible).logsumexp_keepdim(-1);
    let weights = (steps.masked(logits, visible) - saved).exp();
    let weights = visible.map_or(weights, |visible| weights.masked(visible));

    let row_term = (dy.to_working() * y.to_working()).sum_keepdim(-1);
    let d_logits = weights * (steps.products(dy, v) - row_term);
    let d_products = form.softcap.map_or(d_logits, |cap| d_logits * (1.0 - (logits / cap).sqr()));
    let [weights, d_products] = [weights, d_products].map(|x| steps.grouped(x.storable_in(dtype)));

    let dq = d_products.matmul(k.to_working()).reshape(q.shape()) * form.scale;
    let dk = d_products.transpose(2, 3).matmul(steps.grouped(q.to_working())) * form.scale;
    let dv = weights.transpose(2, 3).matmul(steps.grouped(dy.to_working()));
    let d_mask = mask.map(|mask| d_logits.summed_to(&mask.shape()));
    [dq, dk, dv].into_iter().chain(d_mask).collect()
}
