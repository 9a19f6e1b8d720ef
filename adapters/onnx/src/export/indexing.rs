//! Exports scatters and sorts.

use super::{ExportResult, ExportedValue, ModelWriter};
use crate::proto::AttributeProto;
use crate::tensor::working;
use tensor_parity::DType;

impl ModelWriter {
    pub(super) fn scatter(
        &mut self,
        operands: &[&ExportedValue],
        axis: usize,
        adds: bool,
    ) -> ExportResult {
        let mut attributes = vec![AttributeProto::int("axis", axis)];
        attributes.extend(adds.then(|| AttributeProto::text("reduction", "add")));
        let [x, ids, src] = [0, 1, 2].map(|at| operands[at]);
        // Few engines implement a scatter-add for 16-bit floats.
        let dtype = if adds { working(x.dtype) } else { x.dtype };
        let (wide, src) = (self.cast(x, dtype)?, self.cast(src, dtype)?);
        let result =
            self.node("ScatterElements", &[&wide, ids, &src], attributes, (dtype, &x.shape))?;
        self.cast(&result, x.dtype)
    }

    /// Exports a sort or top-k as `TopK`. Returns the indices if `ids`, and otherwise the values.
    pub(super) fn top_k(
        &mut self,
        x: &ExportedValue,
        axis: usize,
        is_largest: bool,
        ids: bool,
        shape: &[usize],
    ) -> ExportResult {
        // `TopK` takes f16, but neither bf16 nor fp8.
        let is_wide = x.dtype == DType::F64 || x.dtype == DType::F16 || !x.dtype.is_float();
        let number = if is_wide { self.number(x)? } else { self.cast(x, DType::F32)? };
        let k = self.sizes(&[shape[axis]])?;
        let largest = AttributeProto::int("largest", is_largest.into());
        let attributes = vec![AttributeProto::int("axis", axis), largest];
        let values = self.node("TopK", &[&number, &k], attributes, (number.dtype, shape))?;
        let positions = self.extra_output(DType::I64, shape)?;
        if ids { Ok(positions) } else { self.cast(&values, x.dtype) }
    }
}
