//! The values of a model during its import: those that are known already, and those that the graph computes.

use crate::{Model, proto, tensor};
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use tensor_parity::adapter::{constant_value, weight};
use tensor_parity::{DType, Error, Expr, Graph, HostTensor};

/// The largest integer that a graph computes with.
pub(super) const MAX_INTEGER: i64 = 1 << 53;

#[derive(Clone)]
pub(crate) enum ImportedValue {
    /// A weight, or what follows exactly from weights and shapes alone.
    Constant(HostTensor),
    /// What follows from them with a rounding, as this output of this node. A shape
    /// may depend on its value, but the graph computes it anew, so that the budget knows its error.
    Rounded(HostTensor, Rc<proto::NodeProto>, usize),
    /// An input whose values are known.
    Given(HostTensor),
    Traced(Expr),
}

impl ImportedValue {
    /// Its values if they are known, and else its expression.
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

    /// Whether it may be part of arithmetic on shapes. Arithmetic on weights is left to the graph.
    pub fn is_foldable(&self) -> bool {
        matches!(self, Self::Constant(x) | Self::Rounded(x, ..) if matches!(x.dtype(), DType::I64 | DType::I32 | DType::Bool) || x.len() <= 1)
    }
}

pub(crate) struct ImportScope<'a> {
    pub g: &'a Graph,
    pub model: &'a Model,
    values: RefCell<HashMap<String, ImportedValue>>,
    /// The known values that have entered the graph.
    entered: RefCell<HashMap<String, Expr>>,
    /// The graph's inputs that hold the values of [`ImportedValue::Given`].
    given: RefCell<Vec<Expr>>,
    helpers: Cell<usize>,
    /// The values that are `int4` or `uint4` in the model, and bytes here.
    pub nibbles: RefCell<HashSet<String>>,
    /// The model's inputs as they were given.
    pub bound: RefCell<Vec<(String, ImportedValue)>>,
}

impl<'a> ImportScope<'a> {
    pub fn new(g: &'a Graph, model: &'a Model) -> Self {
        let (values, entered, given, helpers, bound, nibbles) = Default::default();
        Self { g, model, values, entered, given, helpers, bound, nibbles }
    }

    /// The values of something that follows from constants and given inputs alone.
    pub fn fixed(&self, value: &ImportedValue) -> Result<Option<HostTensor>, Error> {
        value.known().map_or_else(
            |x| constant_value(self.g, x, &self.given.borrow()),
            |x| Ok(Some(x.clone())),
        )
    }

    /// What the graph calls an input of this name.
    pub fn input_name(&self, name: &str) -> String {
        format!("{}{name}", self.model.prefix)
    }

    pub fn define(&self, name: &str, value: ImportedValue) {
        self.values.borrow_mut().insert(name.to_owned(), value);
    }

    /// Defines a weight of the model, or of a branch in it.
    pub fn define_stored(&self, name: &str, stored: &proto::TensorProto) -> Result<(), Error> {
        self.define(name, ImportedValue::Constant(self.model.tensor(stored)?));
        self.nibbles
            .borrow_mut()
            .extend(tensor::is_nibbles(stored.data_type).then(|| name.to_owned()));
        Ok(())
    }

    /// Defines an input of the model, which has this dtype there.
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

    /// An input that the model does not have, for an operator that is composed of several operations.
    pub fn integers(&self, values: &[i64]) -> Expr {
        self.helper(HostTensor::from_vec(values.to_vec(), [values.len()]))
    }

    pub fn helper(&self, values: HostTensor) -> Expr {
        let name = format!("(integers {})", self.helpers.replace(self.helpers.get() + 1));
        weight(self.g, &self.input_name(&name), values)
    }
}

pub(super) fn has_huge_integer(tensor: &HostTensor) -> bool {
    tensor.dtype() == DType::I64
        && tensor.to_vec::<i64>().iter().any(|x| !(-MAX_INTEGER..=MAX_INTEGER).contains(x))
}
