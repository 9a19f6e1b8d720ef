//! A graph with its inputs, and its references.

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
    /// The unit roundoff of the graph's narrowest float type.
    coarsest_unit: f64,
    pub(crate) overflowed: Vec<Overflowed>,
    pub(crate) eager: Arc<LazyEager>,
    padding: OnceLock<Result<Vec<Option<HostTensor>>>>,
    exact: Arc<Mutex<ReferencesByContract>>,
}

type ReferencesByContract = Vec<(Contract, Arc<ExactReference>)>;

impl Case {
    /// Runs a graph function at once, with the seed in `PARITY_SEED`, or else 0.
    ///
    /// # Panics
    /// If the function returns an error or makes a shape error.
    #[track_caller]
    pub fn new<O: GraphOutputs>(dtype: DType, graph: impl FnOnce(&Graph) -> O) -> Self {
        Self::with_seed(dtype, or_panic(crate::host::env::env()).seed.unwrap_or(0), graph)
    }

    /// As [`new`](Self::new), with this seed whatever the environment says.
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
        let (program, (padding, exact)): (Arc<Program>, _) =
            (Arc::new(program), Default::default());
        let eager = LazyEager::new(&program, inputs.tensors());
        let floats = program.nodes().iter().map(Node::dtype).filter(|dtype| dtype.is_float());
        let coarsest_unit = floats.map(|dtype| FloatFormat::of(dtype).unit).fold(0.0, f64::max);
        Ok(Self { program, inputs, dtype, seed, coarsest_unit, overflowed, eager, padding, exact })
    }

    /// The same test with other inputs, and so with references of its own.
    pub(crate) fn derived(&self, inputs: Inputs) -> Self {
        let (overflowed, padding, exact) = Default::default();
        let eager = LazyEager::new(&self.program, inputs.tensors());
        Self { inputs, program: self.program.clone(), overflowed, eager, padding, exact, ..*self }
    }

    /// Whether the two have the same graph and the same input tensors, bit for bit, and so the same references.
    pub(crate) fn has_references_of(&self, other: &Self) -> bool {
        let (own, others) = (self.inputs.tensors(), other.inputs.tensors());
        let is_same = |(a, b): (&HostTensor, &HostTensor)| {
            (a.dtype(), a.shape(), a.strides(), a.offset())
                == (b.dtype(), b.shape(), b.strides(), b.offset())
                && raw::bytes(a) == raw::bytes(b)
        };
        own.len() == others.len()
            && own.iter().zip(others).all(is_same)
            && self.program == other.program
    }

    /// Itself, with the memory and the work of a case whose references it has.
    pub(crate) fn sharing(self, other: &Self) -> Self {
        Self {
            inputs: self.inputs.map(|at, _| other.inputs.tensors()[at].clone()),
            eager: Arc::clone(&other.eager),
            exact: Arc::clone(&other.exact),
            ..self
        }
    }

    /// The inputs, as rounded to their dtypes.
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

    /// The seed of the inputs.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The outputs when each operation is rounded to the dtype.
    ///
    /// # Panics
    /// If an index is out of range.
    #[track_caller]
    pub fn eager(&self) -> &[HostTensor] {
        or_panic(self.try_eager())
    }

    /// The outputs computed in `f64`, as `f64` tensors.
    ///
    /// # Panics
    /// If an index is out of range.
    #[track_caller]
    pub fn exact(&self) -> Vec<HostTensor> {
        or_panic(self.try_exact())
    }

    pub(crate) fn try_eager(&self) -> Result<&[HostTensor]> {
        self.inputs.showing("running eager", || self.eager.outputs())
    }

    /// An index out of range must stop the test before any kernel follows it.
    pub(crate) fn validate(&self) -> Result<()> {
        if reference::eager::can_fail(&self.program) {
            self.try_eager()?;
        }
        Ok(())
    }

    /// For each output that has padding, a mask of it.
    pub(crate) fn padding(&self) -> Result<&[Option<HostTensor>]> {
        let find = || reference::padding(&self.program, self.inputs.tensors());
        self.padding.get_or_init(find).as_deref().map_err(Clone::clone)
    }

    pub(crate) fn try_exact(&self) -> Result<Vec<HostTensor>> {
        let exact = self.budgets(Contract::default())?;
        let outputs = exact.outputs().iter().zip(self.inputs.outputs());
        Ok(outputs
            .map(|(estimate, (shape, _))| HostTensor::from_vec(estimate.values().to_vec(), shape))
            .collect())
    }

    /// The exact outputs with their budgets. Other threads that want them wait for this one.
    pub(crate) fn budgets(&self, contract: Contract) -> Result<Arc<ExactReference>> {
        let mut known = self.exact.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, exact)) = known.iter().find(|(other, _)| *other == contract) {
            return Ok(Arc::clone(exact));
        }
        let run = || {
            budget::run(&self.program, self.inputs.tensors(), contract, crate::host::env::threads())
        };
        let exact = Arc::new(self.inputs.showing("working out the budget", run)?);
        known.push((contract, Arc::clone(&exact)));
        Ok(exact)
    }

    /// The unit roundoff of the narrowest float type that the graph has, or that the contract lets a kernel round to.
    pub(crate) fn coarsest_unit(&self, contract: Contract) -> f64 {
        let declared =
            [contract.accumulate, contract.precision, contract.tf32.then_some(DType::F16)];
        declared
            .into_iter()
            .flatten()
            .map(|dtype| FloatFormat::of(dtype).unit)
            .fold(self.coarsest_unit, f64::max)
    }

    /// "output 1", with its name if it has one.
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
