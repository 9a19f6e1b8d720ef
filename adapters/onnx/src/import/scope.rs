//! The named values of a model during its import. Each is either known at import time or computed
//! by the graph.

use crate::{Model, proto, tensor};
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use tensor_parity::adapter::{constant_value, weight};
use tensor_parity::{DType, Error, Expr, Graph, HostTensor};

/// The largest integer that a graph can compute with, since it must be exact in f64.
pub(super) const MAX_INTEGER: i64 = 1 << 53;

#[derive(Clone)]
pub(crate) enum ImportedValue {
    /// A weight, or a value that follows from weights and shapes without rounding.
    Constant(HostTensor),
    /// A value that was computed from constants at import time, but with rounding. The other fields
    /// are the node and the output index that produce it. A shape may depend on it, but the graph
    /// computes it again, so that the error budget accounts for its rounding.
    Rounded(HostTensor, Rc<proto::NodeProto>, usize),
    /// A model input whose values are known.
    Given(HostTensor),
    /// A value that the graph computes.
    Traced(Expr),
}

impl ImportedValue {
    /// The tensor if it is known at import time, and otherwise the expression that computes it.
    pub fn known(&self) -> Result<&HostTensor, Expr> {
        match self {
            Self::Constant(x) | Self::Rounded(x, ..) | Self::Given(x) => Ok(x),
            Self::Traced(x) => Err(*x),
        }
    }

    pub fn shape(&self) -> Vec<usize> {
        self.known().map_or_else(Expr::shape, |x| x.shape().to_vec())
    }

    pub fn dtype(&self) -> DType {
        self.known().map_or_else(Expr::dtype, HostTensor::dtype)
    }

    /// True for constants that may take part in arithmetic on shapes: integers, masks and single
    /// floats. Arithmetic on weights is left to the graph.
    pub fn is_foldable(&self) -> bool {
        let (Self::Constant(x) | Self::Rounded(x, ..)) = self else { return false };
        matches!(x.dtype(), DType::I64 | DType::I32 | DType::Bool) || x.len() <= 1
    }
}

pub(crate) struct ImportScope<'a> {
    pub g: &'a Graph,
    pub model: &'a Model,
    values: RefCell<HashMap<String, ImportedValue>>,
    /// The expression of each value that has been used in the graph, so that it is added only once.
    entered: RefCell<HashMap<String, Expr>>,
    /// The graph's inputs that stand for model inputs with known values ([`ImportedValue::Given`]).
    given: RefCell<Vec<Expr>>,
    /// The number of constants that [`helper`](Self::helper) has added to the graph, for naming the
    /// next.
    helpers: Cell<usize>,
    /// The values that are `int4` or `uint4` in the model, and are stored as bytes in the graph.
    pub nibbles: RefCell<HashSet<String>>,
    /// The model's inputs as they were supplied, before conversion to their declared dtypes.
    pub bound: RefCell<Vec<(String, ImportedValue)>>,
}

impl<'a> ImportScope<'a> {
    pub fn new(g: &'a Graph, model: &'a Model) -> Self {
        let (values, entered, given, helpers, bound, nibbles) = Default::default();
        Self { g, model, values, entered, given, helpers, bound, nibbles }
    }

    /// Evaluates a value at import time if it depends only on constants and on model inputs whose
    /// values are known. `None` for any other.
    pub fn fixed(&self, value: &ImportedValue) -> Result<Option<HostTensor>, Error> {
        match value.known() {
            Ok(x) => Ok(Some(x.clone())),
            Err(x) => constant_value(self.g, x, &self.given.borrow()),
        }
    }

    /// The name in the graph of the model's input or weight `name`.
    pub fn input_name(&self, name: &str) -> String {
        format!("{}{name}", self.model.prefix)
    }

    pub fn define(&self, name: &str, value: ImportedValue) {
        self.values.borrow_mut().insert(name.to_owned(), value);
    }

    /// Defines a weight of the model, or of one of its `If` branches.
    pub fn define_stored(&self, name: &str, stored: &proto::TensorProto) -> Result<(), Error> {
        self.define(name, ImportedValue::Constant(self.model.tensor(stored)?));
        if tensor::is_nibbles(stored.data_type) {
            self.nibbles.borrow_mut().insert(name.to_owned());
        }
        Ok(())
    }

    /// Defines an input of the model, converted to its declared `dtype`.
    pub fn bind(&self, input: &str, value: ImportedValue, dtype: DType) {
        self.bound.borrow_mut().push((input.to_owned(), value.clone()));
        let converted = match value.known() {
            Ok(x) => ImportedValue::Given(x.to_dtype(dtype)),
            Err(x) => ImportedValue::Traced(x.to_dtype(dtype)),
        };
        self.define(input, converted);
    }

    pub fn get(&self, name: &str) -> Result<ImportedValue, Error> {
        let value = self.values.borrow().get(name).cloned();
        value.ok_or_else(|| Error::new(format!("nothing before it defines {name:?}")))
    }

    /// The value `name` as a graph expression. A known value is added to the graph on first use.
    pub fn expr(&self, name: &str) -> Result<Expr, Error> {
        if let Some(&x) = self.entered.borrow().get(name) {
            return Ok(x);
        }
        let x = self.enter(name, self.get(name)?)?;
        self.entered.borrow_mut().insert(name.to_owned(), x);
        Ok(x)
    }

    fn enter(&self, name: &str, value: ImportedValue) -> Result<Expr, Error> {
        match value {
            ImportedValue::Traced(x) => Ok(x),
            ImportedValue::Rounded(_, node, output) => {
                self.enter(name, super::apply(self, &node)?.swap_remove(output))
            }
            ImportedValue::Constant(ref values) | ImportedValue::Given(ref values) => {
                ensure!(
                    !has_huge_integer(values),
                    "{name:?} holds an integer beyond 2^53, with which computing is not supported"
                );
                let is_weight = matches!(value, ImportedValue::Constant(_));
                let enter = if is_weight { weight } else { Graph::input };
                let input = enter(self.g, &self.input_name(name), values.clone());
                self.given.borrow_mut().extend((!is_weight).then_some(input));
                Ok(input)
            }
        }
    }

    /// Adds a constant vector of `i64` that the model does not have, such as indices, to the graph.
    pub fn integers(&self, values: &[i64]) -> Expr {
        self.helper(HostTensor::from_vec(values.to_vec(), [values.len()]))
    }

    /// Adds a constant that the model does not have, for an operator that is decomposed into
    /// several operations.
    pub fn helper(&self, values: HostTensor) -> Expr {
        let name = format!("(integers {})", self.helpers.replace(self.helpers.get() + 1));
        weight(self.g, &self.input_name(&name), values)
    }
}

pub(super) fn has_huge_integer(tensor: &HostTensor) -> bool {
    tensor.dtype() == DType::I64
        && tensor.to_vec::<i64>().iter().any(|x| !(-MAX_INTEGER..=MAX_INTEGER).contains(x))
}
