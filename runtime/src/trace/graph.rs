//! The handle that a graph function gets its inputs from.

use super::imported::MarkedModel;
use super::inputs::InputOrigin;
use super::{Fill, Overflowed, check_size, or_refuse_input};
use crate::host::unwind::or_panic;
use crate::{DType, Expr, HostTensor, Inputs};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tensor_parity_kernels::graph::trace::Recorder;
use tensor_parity_kernels::tensor::float::{self, MAX_INTEGER};
use tensor_parity_kernels::tensor::random::RandomStream;
use tensor_parity_kernels::tensor::raw;

/// The handle that a graph function uses to declare its inputs. Each input is an [`Expr`], whose
/// methods and operators build the rest of the graph.
///
/// An input's values depend only on the seed and on the input's name, shape and [`Fill`]. They are
/// the same on every platform and in every release.
pub struct Graph {
    pub(super) recorder: Recorder,
    pub(super) dtype: DType,
    pub(super) seed: u64,
    pub(super) given: Mutex<GivenSoFar>,
}

/// What the graph function has declared so far, apart from its operations: its inputs, any input
/// elements that overflowed their dtype, and any imported models.
#[derive(Default)]
pub(super) struct GivenSoFar {
    pub inputs: Inputs,
    pub overflowed: Vec<Overflowed>,
    pub models: Vec<MarkedModel>,
}

impl Graph {
    pub(super) fn given(&self) -> MutexGuard<'_, GivenSoFar> {
        self.given.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The dtype that this test runs in, which is the default dtype of its inputs.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The random seed of this run, for a graph function that generates input values itself.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Adds an input with normally distributed values, of mean 0 and standard deviation 1.
    #[track_caller]
    pub fn randn(&self, name: &str, shape: impl AsRef<[usize]>) -> Expr {
        self.sample(name, shape, Fill::normal(0.0, 1.0))
    }

    /// Adds an input with values from `fill`. They are rounded to the test's dtype, unless the fill
    /// has its own.
    #[track_caller]
    pub fn sample(&self, name: &str, shape: impl AsRef<[usize]>, fill: Fill) -> Expr {
        let (shape, dtype) = (shape.as_ref(), fill.dtype_or(self.dtype));
        or_refuse_input(name, check_size(shape));
        let values = or_refuse_input(name, fill.draw(shape, RandomStream::new(self.seed, name)));
        let input = self.given().inputs.len();
        for (flat, from) in float::overflowing(&values, dtype) {
            self.given().overflowed.push(Overflowed { input, flat, from });
        }
        self.input_from(fill.origin(), name, HostTensor::from_f64(values, shape, dtype))
    }

    /// Adds an input with the given values. It keeps its own dtype, whatever the test's dtype is.
    #[track_caller]
    pub fn input(&self, name: &str, values: HostTensor) -> Expr {
        self.input_from(InputOrigin::Given, name, values)
    }

    #[track_caller]
    pub(crate) fn input_from(&self, origin: InputOrigin, name: &str, values: HostTensor) -> Expr {
        let is_exact = |integer: &i64| integer.unsigned_abs() <= MAX_INTEGER as u64;
        assert!(
            values.dtype() != DType::I64 || values.to_vec::<i64>().iter().all(is_exact),
            "input {name:?} holds an integer beyond 2^53, which a graph cannot compute with exactly"
        );
        let input = self.recorder.input(name, &values);
        self.given().inputs.push(name, raw::aligned(&values), origin);
        input
    }

    /// The `i64` numbers `0..len`. They are a constant of the graph, so kernels do not get them as
    /// an input.
    #[track_caller]
    pub fn arange(&self, len: usize) -> Expr {
        self.recorder.arange(len)
    }

    /// A tensor in which every element is `value`, rounded to `dtype`. Like [`arange`](Self::arange),
    /// it is a constant of the graph and not an input.
    #[track_caller]
    pub fn full(&self, shape: impl AsRef<[usize]>, value: f64, dtype: DType) -> Expr {
        self.recorder.full(shape.as_ref(), value, dtype)
    }

    /// Declares a named constant, such as an epsilon or a scale, and returns `value`. Kernels can
    /// read it with [`Inputs::scalar`](crate::Inputs::scalar), so it has to be written only once.
    #[track_caller]
    pub fn scalar(&self, name: &str, value: f64) -> f64 {
        or_panic(self.given().inputs.push_scalar(name, value));
        value
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Graph {{ dtype: {}, seed: {}, .. }}", self.dtype, self.seed)
    }
}
