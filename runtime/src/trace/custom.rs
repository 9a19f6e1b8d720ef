//! Operations that `Expr` lacks, defined by a reference in `f64`.

use super::Expr;
use tensor_parity_kernels::HostTensor;
use tensor_parity_kernels::ops::{Op, custom};
use tensor_parity_kernels::tensor::dtype;

impl Expr {
    /// A function of each element, for an operation that `Expr` lacks.
    ///
    /// Eager and exact both call `reference`, and the budget allows a few `f32` roundings in its
    /// argument and its result. No fused variant can run a closure, so give the test
    /// `variants(eager)`.
    #[track_caller]
    pub fn map(self, name: &str, reference: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Self {
        self.to_float().apply(Op::Custom(custom::of_element(reference)), &[]).named(name)
    }

    /// As [`map`](Self::map), for a function of whole tensors. `reference` gets the operands as `f64`
    /// tensors, and returns the elements of a result of this shape in row-major order.
    ///
    /// The budget comes from calling it on a dozen nearby operands, so it should be smooth.
    #[track_caller]
    pub fn custom(
        name: &str,
        operands: &[Self],
        shape: impl AsRef<[usize]>,
        reference: impl Fn(&[HostTensor]) -> Vec<f64> + Send + Sync + 'static,
    ) -> Self {
        let Some(&first) = operands.first() else { panic!("custom: {name:?} needs an operand") };
        let floats = operands.iter().map(|x| x.dtype()).filter(|dtype| dtype.is_float());
        let dtype = floats.reduce(dtype::promote).unwrap_or(first.default_float());
        first
            .push(
                Op::Custom(custom::of_tensors(reference)),
                operands,
                Some((shape.as_ref().to_vec(), dtype)),
            )
            .named(name)
    }
}
