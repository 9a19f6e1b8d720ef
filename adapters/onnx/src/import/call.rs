//! What an operator is given: its node's inputs and attributes.

use crate::{Model, proto};
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use tensor_parity::{DType, Error, Expr, Graph, HostTensor, Operand};

#[derive(Clone)]
pub(super) enum Value {
    /// A weight, or what follows from weights and shapes alone.
    Constant(HostTensor),
    /// An input whose values are known.
    Given(HostTensor),
    Traced(Expr),
}

impl Value {
    pub fn shape(&self) -> Vec<usize> {
        match self {
            Self::Constant(x) | Self::Given(x) => x.shape().to_vec(),
            Self::Traced(x) => x.shape(),
        }
    }

    pub fn dtype(&self) -> DType {
        match self {
            Self::Constant(x) | Self::Given(x) => x.dtype(),
            Self::Traced(x) => x.dtype(),
        }
    }

    pub fn traced(&self) -> Option<Expr> {
        if let Self::Traced(x) = self { Some(*x) } else { None }
    }

    /// Whether it may be part of arithmetic on shapes. Arithmetic on weights is left to the graph.
    pub fn is_foldable(&self) -> bool {
        matches!(self, Self::Constant(x) if !x.dtype().is_float() || x.len() <= 1)
    }
}

/// The model's values by name.
pub(super) struct Scope<'a> {
    g: &'a Graph,
    pub model: &'a Model,
    values: RefCell<HashMap<String, Value>>,
    /// The known values that have become inputs of the graph.
    inputs: RefCell<HashMap<String, Expr>>,
    helpers: Cell<usize>,
}

impl<'a> Scope<'a> {
    pub fn new(g: &'a Graph, model: &'a Model) -> Self {
        let (values, inputs, helpers) = Default::default();
        Self { g, model, values, inputs, helpers }
    }

    pub fn define(&self, name: &str, value: Value) {
        self.values.borrow_mut().insert(name.to_owned(), value);
    }

    pub fn get(&self, name: &str) -> Result<Value, Error> {
        let value = self.values.borrow().get(name).cloned();
        value.ok_or_else(|| Error::new(format!("nothing before it defines {name:?}")))
    }

    pub fn expr(&self, name: &str) -> Result<Expr, Error> {
        Ok(match self.get(name)? {
            Value::Traced(x) => x,
            Value::Constant(values) | Value::Given(values) => {
                ensure!(
                    is_computable(&values),
                    "{name:?} holds an integer beyond 2^53, with which computing is not supported"
                );
                let mut inputs = self.inputs.borrow_mut();
                *inputs.entry(name.to_owned()).or_insert_with(|| self.g.input(name, values))
            }
        })
    }

    /// An input that the model does not have, for an operator that is composed of several operations.
    pub fn integers(&self, values: &[i64]) -> Expr {
        let name = format!("(integers {})", self.helpers.replace(self.helpers.get() + 1));
        self.g.input(&name, HostTensor::from_vec(values.to_vec(), [values.len()]))
    }
}

pub(super) struct Call<'a> {
    pub scope: &'a Scope<'a>,
    node: &'a proto::Node,
    read: RefCell<HashSet<&'a str>>,
}

impl<'a> Call<'a> {
    pub fn new(scope: &'a Scope<'a>, node: &'a proto::Node) -> Self {
        Self { scope, node, read: RefCell::default() }
    }

    pub fn opset(&self) -> i64 {
        self.scope.model.opset
    }

    /// Before operator set 7, an operator is in training unless it says otherwise.
    pub fn is_test(&self) -> bool {
        self.opset() >= 7 || self.flag("is_test")
    }

    pub fn output_count(&self) -> usize {
        self.node.output.len()
    }

    pub fn has(&self, position: usize) -> bool {
        self.node.input.get(position).is_some_and(|name| !name.is_empty())
    }

    pub fn value(&self, position: usize) -> Result<Value, Error> {
        ensure!(self.has(position), "it lacks input {position}");
        self.scope.get(&self.node.input[position])
    }

    pub fn x(&self, position: usize) -> Result<Expr, Error> {
        self.value(position)?;
        self.scope.expr(&self.node.input[position])
    }

    pub fn optional(&self, position: usize) -> Result<Option<Expr>, Error> {
        self.has(position).then(|| self.x(position)).transpose()
    }

    pub fn all(&self) -> Result<Vec<Expr>, Error> {
        (0..self.node.input.len().max(1)).map(|position| self.x(position)).collect()
    }

    /// The input if it is one constant float. As a scalar it stays the same under `stress`.
    pub fn scalar(&self, position: usize) -> Result<Option<f64>, Error> {
        Ok(match self.value(position)? {
            Value::Constant(x) if x.shape().is_empty() && x.dtype().is_float() => {
                Some(x.to_f64_vec()[0])
            }
            _ => None,
        })
    }

    pub fn operand(&self, position: usize) -> Result<Operand, Error> {
        match self.scalar(position)? {
            Some(scalar) => Ok(scalar.into()),
            None => Ok(self.x(position)?.into()),
        }
    }

    /// An input that must be known now, since a shape depends on it.
    pub fn known(&self, position: usize) -> Result<HostTensor, Error> {
        match self.value(position)? {
            Value::Constant(x) | Value::Given(x) => Ok(x),
            Value::Traced(_) => bail!(
                "its input {:?} is not a constant; `with_input` can make an input of the model one",
                self.node.input[position]
            ),
        }
    }

    /// A known input of one element.
    pub fn number(&self, position: usize) -> Result<f64, Error> {
        match self.known(position)?.to_f64_vec()[..] {
            [number] => Ok(number),
            _ => bail!("input {position} must be one number"),
        }
    }

    /// Integers that newer operator sets take as an input, and older ones as an attribute.
    pub fn integers(&self, position: usize, attribute: &str) -> Result<Option<Vec<i64>>, Error> {
        if !self.has(position) {
            return Ok(self.ints(attribute));
        }
        let values = self.known(position)?;
        ensure!(values.dtype() == DType::I64, "input {position} must hold integers");
        Ok(Some(values.to_vec()))
    }

    pub fn required(&self, position: usize, name: &str) -> Result<Vec<i64>, Error> {
        self.integers(position, name)?.ok_or_else(|| Error::new(format!("it lacks its {name}")))
    }

    pub fn attribute(&self, name: &str) -> Option<&'a proto::Attribute> {
        let attribute = self.node.attribute.iter().find(|attribute| attribute.name == name)?;
        self.read.borrow_mut().insert(&attribute.name);
        Some(attribute)
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.i.unwrap_or(0))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    pub fn float(&self, name: &str, default: f32) -> f64 {
        self.attribute(name).map_or(default, |attribute| attribute.f.unwrap_or(0.0)).into()
    }

    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        Some(self.attribute(name)?.ints.clone())
    }

    pub fn text(&self, name: &str, default: &str) -> String {
        let text = self.attribute(name).and_then(|attribute| attribute.s.as_deref());
        text.map_or(default.into(), |text| String::from_utf8_lossy(text).into())
    }

    /// Accepts attributes that have no bearing on the result for the supported types.
    pub fn ignore(&self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.attribute(name));
    }

    /// An attribute that nothing read might have changed the result.
    pub fn refuse_unread_attributes(&self) -> Result<(), Error> {
        let read = self.read.borrow();
        match self.node.attribute.iter().find(|attribute| !read.contains(&attribute.name[..])) {
            Some(attribute) => bail!("its attribute `{}` is not supported", attribute.name),
            None => Ok(()),
        }
    }

    /// The slices of `x` at these positions along an axis.
    pub fn take(&self, x: Expr, axis: usize, positions: impl Iterator<Item = usize>) -> Expr {
        let positions: Vec<i64> = positions.map(|position| position as i64).collect();
        if positions.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
            let start = positions.first().map_or(0, |&first| first as usize);
            return x.narrow(axis as isize, start, positions.len());
        }
        x.index_select(self.scope.integers(&positions), axis as isize)
    }

    pub fn flip(&self, x: Expr, axis: usize) -> Expr {
        self.take(x, axis, (0..x.shape()[axis]).rev())
    }
}

/// Whether a graph can take the tensor as an input.
fn is_computable(tensor: &HostTensor) -> bool {
    tensor.dtype() != DType::I64
        || tensor.to_vec::<i64>().iter().all(|x| x.unsigned_abs() <= 1 << 53)
}

/// The position of an axis that may be counted from the end.
pub(super) fn position(axis: i64, rank: usize) -> Result<usize, Error> {
    let signed = rank as i64;
    ensure!((-signed..signed).contains(&axis), "a tensor of rank {rank} has no axis {axis}");
    Ok(axis.rem_euclid(signed) as usize)
}

pub(super) fn positions(axes: &[i64], rank: usize) -> Result<Vec<usize>, Error> {
    axes.iter().map(|&axis| position(axis, rank)).collect()
}

/// The outputs of an operator that has one.
pub(super) fn one(x: Expr) -> Result<Vec<Value>, Error> {
    Ok(vec![Value::Traced(x)])
}

/// `x`, with integers as `f64`, for an operation that only floats have.
pub(super) fn float(x: Expr) -> Expr {
    if x.dtype().is_float() { x } else { x.to_dtype(DType::F64) }
}
