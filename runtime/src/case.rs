//! `Case`: a traced graph, its input tensors, and the two references that a kernel is compared
//! with.
//!
//! The eager reference rounds to the dtype after each operation. The f64 reference gives the exact
//! result and its rounding-error budget. Both are computed on first use and then cached.

use crate::host::env::{env, threads};
use crate::host::unwind::or_panic;
use crate::trace::{self, Overflowed, Traced};
use crate::{Expr, Graph, GraphOutputs, Inputs};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use tensor_parity_kernels::budget::{self, ExactReference};
use tensor_parity_kernels::graph::{Node, Program};
use tensor_parity_kernels::reference::{self, eager::LazyEager};
use tensor_parity_kernels::rounding::Contract;
use tensor_parity_kernels::tensor::float::FloatFormat;
use tensor_parity_kernels::tensor::raw;
use tensor_parity_kernels::{DType, HostTensor, Result};

/// A graph with its inputs, for judging outputs without `#[parity_test]`.
///
/// ```
/// use tensor_parity::prelude::*;
///
/// let case = Case::new(DType::BF16, |g| g.randn("x", [4, 33]).relu());
/// let x = &case.inputs()["x"];
/// let mine = x.to_f32_vec().iter().map(|x| x.max(0.0)).collect();
/// let report = case.judge(&[HostTensor::from_f32(mine, x.shape(), x.dtype())]);
/// assert!(report.passed(), "{report}");
/// ```
pub struct Case {
    program: Arc<Program>,
    inputs: Inputs,
    dtype: DType,
    seed: u64,
    /// The unit roundoff of the least precise float type in the graph.
    coarsest_unit: f64,
    /// Input elements that became Inf when they were converted to their dtype.
    pub(crate) overflowed: Vec<Overflowed>,
    pub(crate) eager: Arc<LazyEager>,
    padding: OnceLock<Result<Vec<Option<HostTensor>>>>,
    exact: Arc<Mutex<ReferencesByContract>>,
}

/// The cached f64 references. Each contract (the rounding that a kernel is permitted) gives a
/// different budget, and so has its own entry.
type ReferencesByContract = Vec<(Contract, Arc<ExactReference>)>;

impl Case {
    /// Traces a graph function immediately. The inputs are drawn with the seed in `PARITY_SEED`, or
    /// with seed 0 if that variable is not set.
    ///
    /// # Panics
    /// If the function returns an error or makes a shape error.
    #[track_caller]
    pub fn new<O: GraphOutputs>(dtype: DType, graph: impl FnOnce(&Graph) -> O) -> Self {
        Self::with_seed(dtype, or_panic(env()).seed.unwrap_or(0), graph)
    }

    /// Like [`new`](Self::new), but uses `seed` and ignores `PARITY_SEED`.
    #[track_caller]
    pub fn with_seed<O: GraphOutputs>(
        dtype: DType,
        seed: u64,
        graph: impl FnOnce(&Graph) -> O,
    ) -> Self {
        or_panic(Self::trace(dtype, seed, |g| graph(g).into_outputs()))
    }

    pub(crate) fn trace(
        dtype: DType,
        seed: u64,
        graph: impl FnOnce(&Graph) -> Result<Vec<Expr>>,
    ) -> Result<Self> {
        let Traced { program, inputs, overflowed } = trace::trace(dtype, seed, graph)?;
        let program = Arc::new(program);
        let (padding, exact) = Default::default();
        let eager = LazyEager::new(&program, inputs.tensors(), threads());
        let floats = program.nodes().iter().map(Node::dtype).filter(|dtype| dtype.is_float());
        let coarsest_unit = floats.map(|dtype| FloatFormat::of(dtype).unit).fold(0.0, f64::max);
        Ok(Self { program, inputs, dtype, seed, coarsest_unit, overflowed, eager, padding, exact })
    }

    /// A case with the same graph and other inputs. It shares no cached reference with `self`.
    pub(crate) fn with_inputs(&self, inputs: Inputs) -> Self {
        let (overflowed, padding, exact) = Default::default();
        let eager = LazyEager::new(&self.program, inputs.tensors(), threads());
        Self { inputs, program: self.program.clone(), overflowed, eager, padding, exact, ..*self }
    }

    /// A case with the same inputs and another program of the same graph function.
    pub(crate) fn with_program(&self, program: &Arc<Program>) -> Self {
        let (inputs, (overflowed, padding, exact)) =
            (self.inputs.clone().for_program(program), Default::default());
        let eager = LazyEager::new(program, inputs.tensors(), threads());
        Self { inputs, program: program.clone(), overflowed, eager, padding, exact, ..*self }
    }

    /// True if both cases have the same graph and bit-identical inputs, so that they can share
    /// their eager and f64 reference results.
    pub(crate) fn can_share_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.inputs.tensors(), other.inputs.tensors());
        let is_same = |(a, b): (&HostTensor, &HostTensor)| {
            (a.dtype(), a.shape(), a.strides(), a.offset())
                == (b.dtype(), b.shape(), b.strides(), b.offset())
                && raw::bytes(a) == raw::bytes(b)
        };
        ours.len() == theirs.len()
            && ours.iter().zip(theirs).all(is_same)
            && self.program == other.program
    }

    /// Makes this case use the input buffers and cached references of `other`, which saves memory
    /// and time. [`can_share_with`](Self::can_share_with) must be true for the two cases.
    pub(crate) fn share_references(self, other: &Self) -> Self {
        Self {
            inputs: self.inputs.map(|at, _| other.inputs.tensors()[at].clone()),
            eager: Arc::clone(&other.eager),
            exact: Arc::clone(&other.exact),
            ..self
        }
    }

    /// The input tensors, already rounded to their dtypes.
    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    /// The operations of the graph.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The dtype that the graph function was given.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The seed that the random inputs were drawn with.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The outputs of the eager reference, which runs one operation at a time and rounds each
    /// result to its dtype.
    ///
    /// # Panics
    /// If an index is out of range.
    #[track_caller]
    pub fn eager(&self) -> &[HostTensor] {
        or_panic(self.try_eager())
    }

    /// The outputs of the f64 reference, which computes the whole graph in `f64`. They are `f64`
    /// tensors.
    ///
    /// # Panics
    /// If an index is out of range.
    #[track_caller]
    pub fn exact(&self) -> Vec<HostTensor> {
        or_panic(self.try_exact())
    }

    pub(crate) fn try_eager(&self) -> Result<&[HostTensor]> {
        self.inputs.with_progress("running eager", || self.eager.outputs())
    }

    /// Runs the part of the eager reference that can fail. An out-of-range index must stop the test
    /// before any kernel accesses memory with it.
    pub(crate) fn validate(&self) -> Result<()> {
        self.inputs.with_progress("running eager", || self.eager.validate())
    }

    /// For each output, a mask of the elements that `only_where` marks as padding, or `None` if the
    /// output has no padding.
    pub(crate) fn padding(&self) -> Result<&[Option<HostTensor>]> {
        let find = || reference::padding(&self.program, self.inputs.tensors());
        self.padding.get_or_init(find).as_deref().map_err(Clone::clone)
    }

    pub(crate) fn try_exact(&self) -> Result<Vec<HostTensor>> {
        let exact = self.budgets(Contract::default())?;
        Ok(exact.outputs().iter().map(|estimate| estimate.to_tensor()).collect())
    }

    /// The f64 reference outputs, and their rounding-error budgets for the precision that
    /// `contract` declares. The lock is held during the computation, so other threads wait for the
    /// result and do not repeat the work.
    pub(crate) fn budgets(&self, contract: Contract) -> Result<Arc<ExactReference>> {
        let mut cache = self.exact.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, exact)) = cache.iter().find(|(other, _)| *other == contract) {
            return Ok(Arc::clone(exact));
        }
        let run = || budget::run(&self.program, self.inputs.tensors(), contract, threads());
        let exact = Arc::new(self.inputs.with_progress("working out the budget", run)?);
        cache.push((contract, Arc::clone(&exact)));
        Ok(exact)
    }

    /// The unit roundoff of the least precise float type that occurs in the graph or that
    /// `contract` lets a kernel round to. TF32 has the same unit roundoff as f16.
    pub(crate) fn coarsest_unit(&self, contract: Contract) -> f64 {
        let declared =
            [contract.accumulate, contract.precision, contract.tf32.then_some(DType::F16)];
        let units = declared.into_iter().flatten().map(|dtype| FloatFormat::of(dtype).unit);
        units.fold(self.coarsest_unit, f64::max)
    }

    /// How reports refer to an output: "output 1", followed by the output's name if it has one.
    pub(crate) fn output_label(&self, position: usize) -> String {
        match self.program.nodes()[self.program.outputs()[position]].name() {
            Some(name) => format!("output {position} `{name}`"),
            None => format!("output {position}"),
        }
    }
}

impl std::fmt::Debug for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Case")
            .field("dtype", &self.dtype)
            .field("seed", &self.seed)
            .field("inputs", &self.inputs)
            .finish_non_exhaustive()
    }
}
