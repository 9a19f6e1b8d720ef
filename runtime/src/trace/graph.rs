//! The handle that a graph function gets its inputs from.

use super::{Expr, Fill, Overflowed, with_trace};
use crate::trace::inputs::InputOrigin;
use std::panic::Location;
use tensor_parity_kernels::ops::Op;
use tensor_parity_kernels::tensor::float::{self, MAX_INTEGER};
use tensor_parity_kernels::tensor::random::RandomStream;
use tensor_parity_kernels::tensor::raw;
use tensor_parity_kernels::{DType, HostTensor, bail, ensure};

/// Gives a graph function its inputs.
///
/// An input's values depend only on the seed, its name, its shape and its fill, on every platform
/// and in every release.
#[derive(Debug)]
pub struct Graph {
    id: u64,
    dtype: DType,
    seed: u64,
}

impl Graph {
    pub(super) fn new(id: u64, dtype: DType, seed: u64) -> Self {
        Self { id, dtype, seed }
    }

    /// The dtype that this test is for.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The seed of this run, for inputs that the graph function makes itself.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// An input of standard normal values.
    #[track_caller]
    pub fn randn(&self, name: &str, shape: impl AsRef<[usize]>) -> Expr {
        self.sample(name, shape, Fill::normal(0.0, 1.0))
    }

    /// An input with the values of `fill`, rounded to the test's dtype unless the fill has its own.
    #[track_caller]
    pub fn sample(&self, name: &str, shape: impl AsRef<[usize]>, fill: Fill) -> Expr {
        let (shape, dtype) = (shape.as_ref(), fill.dtype_or(self.dtype));
        let drawn = super::check_size(shape)
            .and_then(|_| fill.draw(shape, RandomStream::new(self.seed, name)));
        let values = match drawn {
            Ok(values) => values,
            Err(error) => panic!("input {name:?}: {error}"),
        };
        let overflowed = float::overflowing(&values, dtype);
        let input =
            self.input_from(fill.origin(), name, HostTensor::from_f64(values, shape, dtype));
        with_trace(self.id, |trace| {
            let input = trace.inputs.len() - 1;
            trace.overflowed.extend(overflowed.into_iter().map(|(flat, from)| Overflowed {
                input,
                flat,
                from,
            }));
            Ok(())
        });
        input
    }

    /// An input with these very values. It keeps its own dtype.
    #[track_caller]
    pub fn input(&self, name: &str, values: HostTensor) -> Expr {
        self.input_from(InputOrigin::Given, name, values)
    }

    #[track_caller]
    pub(crate) fn input_from(&self, origin: InputOrigin, name: &str, values: HostTensor) -> Expr {
        let location = Location::caller();
        let node = with_trace(self.id, |trace| {
            if let Some(earlier) = trace.inputs.position(name) {
                let first = trace.builder.node(trace.input_nodes[earlier]).location();
                bail!("two inputs are named {name:?}: at {first} and at {location}");
            }
            ensure!(
                trace.inputs.saved_names().all(|saved| saved != name),
                "a saved value is already named {name:?}"
            );
            let is_exact = |integer: &i64| integer.unsigned_abs() <= MAX_INTEGER as u64;
            ensure!(
                values.dtype() != DType::I64 || values.to_vec::<i64>().iter().all(is_exact),
                "input {name:?} holds an integer beyond 2^53, which a graph cannot compute with exactly"
            );
            let result = (values.shape().to_vec(), values.dtype());
            let node =
                trace.builder.push(Op::Input(trace.inputs.len()), vec![], result, location)?;
            trace.builder.name(node, name);
            trace.inputs.push(name, raw::aligned(&values), origin);
            trace.input_nodes.push(node);
            Ok(node)
        });
        Expr { graph: self.id, node }
    }

    /// The `i64` numbers from 0 up to `len`. They are no input.
    #[track_caller]
    pub fn arange(&self, len: usize) -> Expr {
        Expr { graph: self.id, node: 0 }.positions(len, 0)
    }

    /// Returns `value`, and lets kernels read it as [`Inputs::scalar`](crate::Inputs::scalar), so
    /// that an eps or a scale is written once.
    #[track_caller]
    pub fn scalar(&self, name: &str, value: f64) -> f64 {
        with_trace(self.id, |trace| trace.inputs.push_scalar(name, value));
        value
    }
}
