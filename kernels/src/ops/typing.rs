//! Tensor types, and the checks that shape rules (`Operation::result_type`) are built from.

use crate::tensor::{dtype, shape};
use crate::{DType, Error, Result, bail, ensure};

/// The shape and the dtype of a tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorType {
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The type of the elements.
    pub dtype: DType,
}

impl TensorType {
    /// The same dtype in another shape.
    pub(crate) fn with_shape(&self, shape: Vec<usize>) -> Self {
        Self { shape, dtype: self.dtype }
    }

    /// The size of an axis, or an error if there is no such axis.
    pub(crate) fn size(&self, axis: usize) -> Result<usize> {
        ensure!(axis < self.shape.len(), "shape {:?} has no axis {axis}", self.shape);
        Ok(self.shape[axis])
    }

    /// Checks that the dtype is a float other than fp8, and returns `self`.
    pub(crate) fn float(&self) -> Result<&Self> {
        ensure!(self.dtype.is_float(), "it takes floats, not {}", self.dtype);
        self.number()
    }

    /// Checks that the dtype has arithmetic that does not wrap around, and returns `self`. Those
    /// are `i64` and the floats other than fp8.
    pub(crate) fn float_or_i64(&self) -> Result<&Self> {
        ensure!(!dtype::wraps(self.dtype), "it takes floats or i64, not {}", self.dtype);
        self.number()
    }

    /// Checks that the dtype is `i64`, as indices must be, and returns `self`.
    pub(crate) fn indices(&self) -> Result<&Self> {
        let dtype = self.dtype;
        let is_i64 = dtype == DType::I64;
        ensure!(is_i64, "the indices are {dtype}, not i64; `Fill::indices` makes some");
        Ok(self)
    }

    /// Checks that the dtype has arithmetic, which `bool` and fp8 do not, and returns `self`.
    pub(crate) fn number(&self) -> Result<&Self> {
        ensure!(self.dtype != DType::Bool, "it takes numbers, not a mask");
        ensure!(!dtype::is_fp8(self.dtype), "nothing computes in {}", self.dtype);
        Ok(self)
    }
}

/// The argument of `Operation::result_type`: the shapes and dtypes to check for a node that is
/// about to be added to a graph.
pub(crate) struct TypeCheck<'a> {
    pub operands: &'a [&'a TensorType],
    /// The result's type, if the code that adds the node has stated one.
    pub stated: Option<&'a TensorType>,
}

impl<'a> TypeCheck<'a> {
    /// The operands, or an error if there are not exactly `N`.
    pub fn exactly<const N: usize>(&self) -> Result<[&'a TensorType; N]> {
        let given = self.operands.len();
        let wrong = |_| Error::new(format_args!("its number of operands is {given}, not {N}"));
        self.operands.try_into().map_err(wrong)
    }

    /// The stated type of the result, or an error if there is none. This is for operations whose
    /// operands do not determine that type, such as a reshape.
    pub fn stated(&self) -> Result<&'a TensorType> {
        self.stated.ok_or_else(|| Error::new("the type of its result has to be stated"))
    }
}

/// Checks that all operands have the same dtype. Type promotion adds explicit casts before this.
pub(crate) fn same_dtype(operands: &[&TensorType]) -> Result<()> {
    for pair in operands.windows(2) {
        let (a, b) = (pair[0].dtype, pair[1].dtype);
        ensure!(a == b, "its operands are {a} and {b}, but must have one dtype");
    }
    Ok(())
}

/// The shape that all operands broadcast to.
pub(crate) fn broadcast(operands: &[&TensorType]) -> Result<Vec<usize>> {
    operands.iter().try_fold(vec![], |to, TensorType { shape, .. }| {
        match shape::broadcast(&to, shape) {
            Some(both) => Ok(both),
            None => bail!("shapes {to:?} and {shape:?} do not broadcast"),
        }
    })
}
