//! Access to the inputs and attributes of the node that is being imported, and small functions that
//! the importers of all operators share.

use super::ImportResult;
use super::scope::{ImportScope, ImportedValue};
use crate::proto::{self, AttributeType};
use crate::tensor::working;
use std::cell::RefCell;
use std::collections::HashSet;
use tensor_parity::{DType, Error, Expr, HostTensor, Operand};

/// The node that is being imported. A `position` parameter is an index into its inputs.
pub(super) struct OnnxNode<'a> {
    pub scope: &'a ImportScope<'a>,
    node: &'a proto::NodeProto,
    /// The attributes that were read or ignored. Any other attribute makes the import fail.
    read: RefCell<HashSet<&'a str>>,
}

impl<'a> OnnxNode<'a> {
    pub fn new(scope: &'a ImportScope<'a>, node: &'a proto::NodeProto) -> Self {
        Self { scope, node, read: RefCell::default() }
    }

    pub fn opset(&self) -> i64 {
        self.scope.model.opset
    }

    /// False if the node is in training mode, which before opset 7 is the default unless the
    /// attribute `is_test` is set.
    pub fn is_test(&self) -> bool {
        self.opset() >= 7 || self.flag("is_test")
    }

    pub fn output_count(&self) -> usize {
        self.node.output.len()
    }

    /// True if the input is present. ONNX marks an omitted optional input with an empty name.
    pub fn has(&self, position: usize) -> bool {
        self.node.input.get(position).is_some_and(|name| !name.is_empty())
    }

    /// True if the input is present and its type in the model is `int4` or `uint4`.
    pub fn is_nibbles(&self, position: usize) -> bool {
        self.has(position) && self.scope.nibbles.borrow().contains(&self.node.input[position])
    }

    /// The node's input number `position`, which must be present. A constant is not added to the
    /// graph.
    pub fn value(&self, position: usize) -> Result<ImportedValue, Error> {
        ensure!(self.has(position), "it lacks input {position}");
        self.scope.get(&self.node.input[position])
    }

    /// A required input as a graph expression. A constant is added to the graph on first use.
    pub fn x(&self, position: usize) -> Result<Expr, Error> {
        self.value(position)?;
        self.scope.expr(&self.node.input[position])
    }

    /// An optional input as a graph expression.
    pub fn optional(&self, position: usize) -> Result<Option<Expr>, Error> {
        self.has(position).then(|| self.x(position)).transpose()
    }

    /// Fails unless all inputs have the same dtype, as most operators require.
    pub fn refuse_mixed_types(&self) -> Result<(), Error> {
        let dtypes = (0..self.node.input.len()).map(|position| Ok(self.value(position)?.dtype()));
        let dtypes = dtypes.collect::<Result<Vec<_>, Error>>()?;
        match dtypes.iter().find(|&&dtype| dtype != dtypes[0]) {
            Some(other) => bail!("its inputs are {} and {other}", dtypes[0]),
            None => Ok(()),
        }
    }

    /// All inputs of a variadic operator. There must be at least one, and all of the same dtype.
    pub fn all(&self) -> Result<Vec<Expr>, Error> {
        self.refuse_mixed_types()?;
        (0..self.node.input.len().max(1)).map(|position| self.x(position)).collect()
    }

    /// Applies a formula to the first input in f32 or f64, and rounds the result once, to that
    /// input's dtype.
    pub fn formula(&self, formula: impl FnOnce(Expr) -> Expr) -> ImportResult {
        let x = self.x(0)?;
        one(formula(upcast(x)).to_dtype(x.dtype()))
    }

    /// The attribute `axis` as a non-negative axis of `x`.
    pub fn axis(&self, default: i64, x: Expr) -> Result<usize, Error> {
        position(self.int("axis", default), x.shape().len())
    }

    /// The value of input number `position` if it is a float constant of rank 0 that was not
    /// rounded during import, and `None` otherwise.
    pub fn scalar(&self, position: usize) -> Result<Option<f64>, Error> {
        let ImportedValue::Constant(x) = self.value(position)? else { return Ok(None) };
        Ok((x.shape().is_empty() && x.dtype().is_float()).then(|| x.to_f64_vec()[0]))
    }

    /// Input number `position` as a plain number if it is a float constant of rank 0 (see
    /// [`Self::scalar`]), and otherwise as a tensor.
    pub fn operand(&self, position: usize) -> Result<Operand, Error> {
        match self.scalar(position)? {
            Some(scalar) => Ok(scalar.into()),
            None => Ok(self.x(position)?.into()),
        }
    }

    /// The values of an input that must be known at import time, such as a shape or an axis.
    pub fn known(&self, position: usize) -> Result<HostTensor, Error> {
        match self.scope.fixed(&self.value(position)?)? {
            Some(x) => Ok(x),
            None => bail!(
                "its input {:?} is not a constant; use `with_input` to make a model input constant",
                self.node.input[position]
            ),
        }
    }

    /// The value of a one-element input that must be known at import time.
    pub fn number(&self, position: usize) -> Result<f64, Error> {
        match self.known(position)?.to_f64_vec()[..] {
            [number] => Ok(number),
            _ => bail!("input {position} must be one number"),
        }
    }

    /// A list of integers that newer opsets pass as an input, and older ones as an attribute.
    pub fn integers(&self, position: usize, attribute: &str) -> Result<Option<Vec<i64>>, Error> {
        if !self.has(position) {
            return Ok(self.ints(attribute));
        }
        let values = self.known(position)?;
        let is_integer = matches!(values.dtype(), DType::I64 | DType::I32);
        ensure!(is_integer, "input {position} must hold integers");
        Ok(Some(values.to_dtype(DType::I64).to_vec()))
    }

    /// Like [`Self::integers`], but fails if the node has neither the input nor the attribute.
    pub fn required(&self, position: usize, name: &str) -> Result<Vec<i64>, Error> {
        self.integers(position, name)?.ok_or_else(|| Error::new(format!("it lacks its {name}")))
    }

    /// Finds an attribute and marks it as read. An attribute of the wrong type is not found, so
    /// [`Self::refuse_unread_attributes`] rejects it later.
    pub fn attribute(&self, name: &str, kind: AttributeType) -> Option<&'a proto::AttributeProto> {
        let mut attributes = self.node.attribute.iter();
        let attribute = attributes.find(|found| found.name == name && found.kind == kind as i32)?;
        self.read.borrow_mut().insert(&attribute.name);
        Some(attribute)
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name, AttributeType::Int).map_or(default, |found| found.i.unwrap_or(0))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    pub fn float(&self, name: &str, default: f32) -> f64 {
        let found = self.attribute(name, AttributeType::Float);
        found.map_or(default, |found| found.f.unwrap_or(0.0)).into()
    }

    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        Some(self.attribute(name, AttributeType::Ints)?.ints.clone())
    }

    pub fn text(&self, name: &str, default: &str) -> String {
        let text = self.attribute(name, AttributeType::Text).and_then(|found| found.s.as_deref());
        text.map_or(default.into(), |text| String::from_utf8_lossy(text).into())
    }

    /// Accepts these attributes without reading them, because they do not affect the result for the
    /// supported types. An attribute that is neither read nor ignored makes the import fail.
    pub fn ignore(&self, names: &[&'a str]) {
        self.read.borrow_mut().extend(names);
    }

    /// Fails if the node has an attribute that was never read, since it might change the result.
    pub fn refuse_unread_attributes(&self) -> Result<(), Error> {
        let read = self.read.borrow();
        for proto::AttributeProto { name, .. } in &self.node.attribute {
            if !read.contains(name.as_str()) {
                bail!("its attribute `{name}` is not supported, or has the wrong type");
            }
        }
        Ok(())
    }

    /// Selects the slices of `x` at `positions` along `axis`. Consecutive positions need no index
    /// tensor.
    pub fn take(&self, x: Expr, axis: usize, positions: impl Iterator<Item = usize>) -> Expr {
        let positions: Vec<i64> = positions.map(|position| position as i64).collect();
        if positions.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
            let start = positions.first().map_or(0, |&first| first as usize);
            return x.narrow(axis as isize, start, positions.len());
        }
        x.index_select(self.scope.integers(&positions), axis as isize)
    }

    /// The indices `0, 1, ...` along `axis` of `x`, shaped to broadcast against `x`.
    pub fn positions_along(&self, x: Expr, axis: usize) -> Expr {
        along(self.scope.g.arange(x.shape()[axis]), axis, x.shape().len())
    }

    pub fn flip(&self, x: Expr, axis: usize) -> Expr {
        self.take(x, axis, (0..x.shape()[axis]).rev())
    }
}

/// Converts an ONNX axis, which counts from the end if it is negative, to one in `0..rank`.
pub(super) fn position(axis: i64, rank: usize) -> Result<usize, Error> {
    let signed = rank as i64;
    ensure!((-signed..signed).contains(&axis), "a tensor of rank {rank} has no axis {axis}");
    Ok(axis.rem_euclid(signed) as usize)
}

pub(super) fn positions(axes: &[i64], rank: usize) -> Result<Vec<usize>, Error> {
    axes.iter().map(|&axis| position(axis, rank)).collect()
}

/// Appends axes of size 1 to `x`, so that its last axis lines up with `axis` of a tensor of `rank`.
pub(super) fn along(x: Expr, axis: usize, rank: usize) -> Expr {
    (axis + 1..rank).fold(x, |x, _| x.unsqueeze(-1))
}

/// Converts indices into an axis of size `len` to `i64`, and adds `len` to the negative ones.
pub(super) fn wrap_index(ids: Expr, len: usize) -> Expr {
    let ids = ids.to_dtype(DType::I64);
    ids.lt(0.0).where_cond(ids + len as f64, ids)
}

/// Wraps `outputs` as the return value of an [`ImportFn`](super::ImportFn).
pub(super) fn several(outputs: impl IntoIterator<Item = Expr>) -> ImportResult {
    Ok(outputs.into_iter().map(ImportedValue::Traced).collect())
}

/// Wraps a single output as the return value of an [`ImportFn`](super::ImportFn).
pub(super) fn one(x: Expr) -> ImportResult {
    Ok(vec![ImportedValue::Traced(x)])
}

/// Wraps a single output that is known at import time.
pub(super) fn known(values: HostTensor) -> ImportResult {
    Ok(vec![ImportedValue::Constant(values)])
}

/// Converts integers and masks to f64, for an operation that only takes floats.
pub(super) fn float(x: Expr) -> Expr {
    if x.dtype().is_float() { x } else { x.to_dtype(DType::F64) }
}

/// Converts f16 and bf16 to f32, and integers to f64. An operator that is decomposed into several
/// operations computes in that type, so that it rounds to its own dtype only once.
pub(super) fn upcast(x: Expr) -> Expr {
    float(x.to_dtype(working(x.dtype())))
}
