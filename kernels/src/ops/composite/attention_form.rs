//! The rules of attention that do not follow from its decomposition: the shape rule, the extra
//! rounding errors of the logits, the results that NaN and Inf leave unspecified, and the lowering
//! to one fused primitive.

use crate::ops::prelude::*;
use crate::ops::products::errors;
use crate::primitives::{LogitFormula, Pass};
use crate::rounding::accuracy::EXTRA_STEP;
use crate::rounding::jumps::with_jumps;
use crate::rounding::samples::BroadcastMap;
use crate::tensor::movement;

/// The largest head dimension for which attention is compiled to one fused kernel. Wider queries
/// would not fit a GPU block's shared memory.
const MAX_WIDTH: usize = 1024;

/// The options of an attention node.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct AttentionForm {
    /// The factor that the products of queries and keys are multiplied by.
    pub scale: f64,
    /// If this is `Some(c)`, each scaled logit `s` becomes `c * tanh(s / c)`.
    pub softcap: Option<f64>,
    /// Key `j` is masked for query `i` if `j - i` is below this.
    pub least_offset: Option<i64>,
    /// Key `j` is masked for query `i` if `j - i` is above this. It is 0 in PyTorch's causal
    /// attention.
    pub most_offset: Option<i64>,
}

impl AttentionForm {
    /// Checks the shapes and dtypes of attention's operands, and returns those of its result.
    pub(super) fn result(
        self,
        [q, k, v]: [&TensorType; 3],
        mask: Option<&TensorType>,
    ) -> Result<TensorType> {
        let shapes = format!("q has shape {:?}, k {:?} and v {:?}", q.shape, k.shape, v.shape);
        let (&[batch, heads, queries, width], &[_, kv_heads, keys, _], &[.., values]) =
            (&q.shape[..], &k.shape[..], &v.shape[..])
        else {
            bail!("{shapes}, but each must be [batch, heads, positions, width]")
        };
        let k_fits = k.shape == [batch, kv_heads, keys, width];
        ensure!(k_fits, "{shapes}, but k must have the batch and the width of q");
        let v_fits = v.shape == [batch, kv_heads, keys, values];
        ensure!(v_fits, "{shapes}, but v may differ from k only in its width");
        let heads_fit = kv_heads > 0 && heads.is_multiple_of(kv_heads);
        ensure!(heads_fit, "{shapes}, but the heads of q must be a multiple of those of k");
        ensure!(self.scale.is_finite(), "the scale is {}, but must be finite", self.scale);
        if let Some(cap) = self.softcap {
            let is_valid = cap > 0.0 && cap.is_finite();
            ensure!(is_valid, "the softcap is {cap}, but must be finite and above 0");
        }
        if let Some(TensorType { shape, dtype }) = mask {
            let logits = vec![batch, heads, queries, keys];
            let fits = shape::broadcast(shape, &logits).as_ref() == Some(&logits);
            ensure!(fits, "a mask of shape {shape:?} does not broadcast to the logits, {logits:?}");
            let is_valid = *dtype == DType::Bool || dtype.is_float();
            ensure!(is_valid, "the mask is {dtype}, but must be bool or a float");
        }
        same_dtype(&[q, k, v])?;
        Ok(q.float()?.with_shape(vec![batch, heads, queries, values]))
    }

    /// The options for the queries from position `first` on.
    pub(crate) fn starting_at(self, first: usize) -> Self {
        let [least_offset, most_offset] =
            [self.least_offset, self.most_offset].map(|offset| Some(offset? + first as i64));
        Self { least_offset, most_offset, ..self }
    }

    /// The smallest and the largest `j - i` for which query `i` may attend to key `j`.
    pub(crate) fn band(self, queries: usize, keys: usize) -> [i64; 2] {
        let (least, most) = (-(queries as i64), keys as i64);
        [self.least_offset.unwrap_or(least), self.most_offset.unwrap_or(most)]
            .map(|end| end.clamp(least, most))
    }

    /// Adds the rounding errors that attention's logits may have beyond those of `q @ k^T * scale`.
    /// A kernel may multiply them by log2(e) as well as by the scale. It may also scale the queries
    /// first, and round the scaled queries to their dtype.
    pub(super) fn logit_errors(
        self,
        logits: Arc<Estimate>,
        [q, k]: [Arc<Estimate>; 2],
        precision: &NodePrecision,
    ) -> Estimate {
        let rounding = q.origin.rounding;
        if precision.once || rounding <= precision.work.relative || logits.value.is_empty() {
            return pointwise!([logits], precision, |[s], precision| {
                LocalError::new(s.value, [1.0]).plus(precision.noise(EXTRA_STEP * s.value))
            });
        }
        let (before, scale) = (precision.earlier(), self.scale);
        // The error from rounding the scaled queries, as a tensor whose exact value is zero.
        // Multiplying it by the keys gives its effect on the logits.
        let q_errors = pointwise!([q], &before.earlier(), |[q], _| {
            let scaled = scale * q.value;
            let variance = if q.value.is_finite() { rounding * scaled.powi(2) } else { 0.0 };
            LocalError::new(0.0, [0.0]).plus(variance)
        });
        let (stack, keys, width) = shape::matrices(&k.shape);
        let stack = shape::count(stack);
        let rows = [stack, logits.value.len() / (stack * keys), width];
        let mut columns = movement::permute(&k.value, &[stack, keys, width], &[0, 2, 1]);
        columns.chunks_mut(keys).for_each(|column| self.center(column));
        let factors = [q_errors.reshaped(&rows), Estimate::exact(&[stack, width, keys], columns)];
        let logit_errors = errors::matmul(factors.map(Arc::new), &before).reshaped(&logits.shape);
        pointwise!([logits, Arc::new(logit_errors)], precision, |[s, _], precision| {
            LocalError::new(s.value, [1.0, 1.0]).plus(precision.noise(EXTRA_STEP * s.value))
        })
    }

    /// Takes one feature of all keys, zeroes its NaN and Inf, and subtracts the part that all keys
    /// have in common. That part shifts all logits of a query equally, which does not change their
    /// softmax unless there is a softcap.
    fn center(self, column: &mut [f64]) {
        column.iter_mut().filter(|x| !x.is_finite()).for_each(|x| *x = 0.0);
        let widen = |(least, most): (f64, f64), &x: &f64| (x.min(least), x.max(most));
        let (least, most) = column.iter().fold((f64::INFINITY, f64::NEG_INFINITY), widen);
        let common = if self.softcap.is_some() { 0.0 } else { 0f64.clamp(least, most) };
        column.iter_mut().for_each(|x| *x -= common);
    }

    /// Lets a result have any value where correct kernels differ because of NaN or Inf in `q`, `k`
    /// or `v`.
    ///
    /// One kernel skips a masked key, while another multiplies its NaN by zero. And if an Inf makes
    /// all of a query's logits -Inf, one kernel treats the row as masked while another does not.
    pub(super) fn allow_non_finite(
        self,
        result: Arc<Estimate>,
        operands: &[Arc<Estimate>],
        precision: &NodePrecision,
    ) -> Estimate {
        let [q, k, v] = [0, 1, 2].map(|slot| &operands[slot]);
        let result = Estimate::owned(result);
        let is_finite = |x: &Estimate| x.value.iter().all(|x| x.is_finite());
        if result.value.is_empty() || is_finite(q) && is_finite(k) && is_finite(v) {
            return result;
        }
        let (queries, keys, width, values) = (q.shape[2], k.shape[2], q.shape[3], v.shape[3]);
        let ([least, most], to) = (self.band(queries, keys), shape::with_size(&q.shape, 3, keys));
        let mask = operands.get(3).map(|mask| (mask, BroadcastMap::new(&mask.shape, &to)));
        let sees = |row: usize, key: usize| {
            let is_masked = mask.as_ref().is_some_and(|(mask, places)| {
                mask.value[places.at(row * keys + key)]
                    == if mask.origin.is_integer { 0.0 } else { f64::NEG_INFINITY }
            });
            (least..=most).contains(&(key as i64 - (row % queries) as i64)) && !is_masked
        };
        let rows_with = |x: &Estimate, test: fn(f64) -> bool| -> Vec<bool> {
            let row = |row: usize| &x.value[row * x.shape[3]..][..x.shape[3]];
            (0..shape::count(&x.shape[..3])).map(|at| row(at).iter().any(|&x| test(x))).collect()
        };
        let [nonfinite_q, nonfinite_k, nonfinite_v] =
            [q, k, v].map(|x| rows_with(x, |x| !x.is_finite()));
        let [infinite_q, infinite_k] = [q, k].map(|x| rows_with(x, f64::is_infinite));
        let mut jumps = vec![0.0; result.value.len()];
        for (row, jumps) in jumps.chunks_mut(values).enumerate() {
            // The row of `k` and `v` that holds the first key of this query's head.
            let first = row / queries / (q.shape[1] / k.shape[1]) * keys;
            let has_lowest_logit = |key: usize| {
                let term = |at| q.value[row * width + at] * k.value[(first + key) * width + at];
                (infinite_q[row] || infinite_k[first + key])
                    && self.scale * (0..width).map(term).sum::<f64>() == f64::NEG_INFINITY
            };
            let masked = (0..keys).filter(|&key| !sees(row, key));
            let is_affected = nonfinite_q[row] || infinite_k[first..][..keys].contains(&true);
            if is_affected && (0..keys).all(|key| !sees(row, key) || has_lowest_logit(key))
                || masked.clone().any(|key| nonfinite_k[first + key])
            {
                jumps.fill(f64::INFINITY);
            }
            for key in masked.filter(|&key| nonfinite_v[first + key]) {
                let each = jumps.iter_mut().zip(&v.value[(first + key) * values..]);
                each.filter(|(_, x)| !x.is_finite()).for_each(|(jump, _)| *jump = f64::INFINITY);
            }
        }
        with_jumps(result, jumps, precision)
    }

    /// Lowers attention to one primitive, whose kernel never stores the logits. Returns `None`, so
    /// that the decomposition is used, if `k` is empty, a head is too wide or the `reduction` pass
    /// is off.
    pub(super) fn lower(
        self,
        g: &mut PrimitiveGraph,
        ids: &[usize],
        to: &TensorType,
    ) -> Option<usize> {
        let (q, k) = (g.shape(ids[0]), g.shape(ids[1]));
        if k.contains(&0) || q[3].max(to.shape[3]) > MAX_WIDTH || !g.passes.has(Pass::Reduction) {
            return None;
        }
        let mut operands = vec![ids[0]];
        // View `k` and `v` with one head for each head of `q`.
        for &shared in &ids[1..3] {
            let to = shape::with_size(&g.nodes[shared].shape, 1, q[1]);
            let mut index = IndexExpr::axes(&to);
            index[1] = index[1].div((q[1] / k[1]) as i64);
            operands.push(g.view(shared, &to, index, vec![]));
        }
        operands.extend(ids.get(3).map(|&mask| g.broadcast(mask, &shape::with_size(&q, 3, k[2]))));
        let logits =
            LogitFormula { scale: self.scale, softcap: self.softcap, band: self.band(q[2], k[2]) };
        let result = g.push(PrimitiveKind::Attention(logits), &operands, &to.shape, to.dtype);
        g.nodes[result].must_store = true;
        Some(result)
    }
}
