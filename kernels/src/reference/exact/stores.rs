//! Which values a kernel stores in 16 bits on the way to a jump.
//!
//! The budget takes a rounding for a random error. Before a quantiser that puts nearly every element within reach of
//! a jump, and a kernel could then round any way it likes. But a rounding is no matter of chance: each reader gets a value
//! either as it was stored, or as it was computed. With few such places, each combination of them can be tried.

use super::plan::{passes_on, picks};
use crate::DType;
use crate::graph::{Node, Program};
use crate::ops::{self, Binary, Composite, Op, OpClass, Unary};
use crate::rounding::local::{LocalError, StoreRounding};
use crate::rounding::samples::pointwise::pointwise;
use crate::rounding::{Contract, Estimate, NodePrecision, REACH};
use crate::tensor::dtype;
use crate::tensor::float::{self, FloatFormat};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Where a value is handed on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StorePoint {
    /// From one node to another.
    Between { from: usize, to: usize },
    /// After a step inside a node.
    Inside { node: usize, step: usize },
}

/// What a reader gets.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StoredAs {
    Computed,
    Stored,
    /// A divisor whose reciprocal is stored.
    StoredReciprocal,
}

/// One combination.
#[derive(Clone)]
pub(crate) struct StoreChoices {
    /// For each node, whether it is worked out as in the working type, so that only its readers round it.
    is_unrounded: Vec<bool>,
    /// For each node, whether it leads to a jump.
    leads_to_jump: Vec<bool>,
    /// What each reader on the way to a jump gets, and the last form that it could get.
    forms: BTreeMap<StorePoint, [StoredAs; 2]>,
}

impl StoreChoices {
    /// All combinations on the way to these `jumps`, if there are at least two and at most `most`. Those that store
    /// nothing and everything come first, as fused and unfused kernels do.
    pub fn all(
        program: &Program,
        jumps: impl Iterator<Item = usize>,
        contract: Contract,
        most: usize,
    ) -> Vec<Self> {
        let first = Self::storing_nothing(program, jumps, contract);
        if first.forms.is_empty() || contract.precision.is_some() {
            return vec![];
        }
        let mut all = vec![first.clone()];
        for (handover, &[_, last]) in &first.forms {
            let others =
                [StoredAs::Stored, StoredAs::StoredReciprocal].into_iter().take(last as usize);
            let with = |form: StoredAs, stores: &Self| {
                let mut stores = stores.clone();
                stores.forms.insert(*handover, [form, last]);
                stores
            };
            let more: Vec<Self> =
                others.flat_map(|form| all.iter().map(move |stores| with(form, stores))).collect();
            all.extend(more);
            if all.len() > most {
                return vec![];
            }
        }
        all.sort_by_key(|stores| {
            let is_usual = |(handover, forms): (&StorePoint, &[StoredAs; 2])| match *handover {
                StorePoint::Between { from, .. } if program.nodes()[from].operands().is_empty() => {
                    forms[0] == StoredAs::Computed
                }
                _ => forms[0] == StoredAs::Stored,
            };
            let stores_nothing = stores.forms.values().all(|forms| forms[0] == StoredAs::Computed);
            (!stores_nothing, !stores.forms.iter().all(is_usual))
        });
        all
    }

    fn storing_nothing(
        program: &Program,
        jumps: impl Iterator<Item = usize>,
        contract: Contract,
    ) -> Self {
        let nodes = program.nodes();
        let (mut leads_to_jump, mut is_unrounded) =
            (vec![false; nodes.len()], vec![false; nodes.len()]);
        jumps.for_each(|id| leads_to_jump[id] = true);
        let mut forms = BTreeMap::new();
        for (to, node) in nodes.iter().enumerate().rev() {
            let Some(steps) = inner_stores(node.op()).filter(|_| leads_to_jump[to]) else {
                leads_to_jump[to] = false;
                continue;
            };
            is_unrounded[to] =
                stored_type(node).is_some() && ops::class(node.op()) != OpClass::Input;
            for step in (0..steps).filter(|_| is_unrounded[to] && !contract.once) {
                forms.insert(
                    StorePoint::Inside { node: to, step },
                    [StoredAs::Computed, StoredAs::Stored],
                );
            }
            for (slot, &from) in node.operands().iter().enumerate() {
                leads_to_jump[from] = true;
                let is_divisor = *node.op() == Op::Binary(Binary::Div) && slot == 1;
                let last = last_form(program, &nodes[from], is_divisor, contract);
                forms.extend(
                    last.map(|last| (StorePoint::Between { from, to }, [StoredAs::Computed, last])),
                );
            }
        }
        Self { is_unrounded, leads_to_jump, forms }
    }

    pub(super) fn is_unrounded(&self, node: usize) -> bool {
        self.is_unrounded[node]
    }

    /// An unrounded value as a reader gets it. One that leads to no jump, or that is an output, may get either form.
    pub(super) fn handed_on(
        &self,
        value: Arc<Estimate>,
        handover: Option<StorePoint>,
        dtype: DType,
        precision: &NodePrecision,
    ) -> Arc<Estimate> {
        let (traits, precision) = (value.traits, &precision.storing_in(dtype));
        let leads_to_jump = match handover {
            Some(StorePoint::Between { to, .. }) => self.leads_to_jump[to],
            other => other.is_some(),
        };
        let form = handover
            .and_then(|handover| self.forms.get(&handover))
            .map_or(StoredAs::Computed, |forms| forms[0]);
        let mut result = match form {
            _ if !leads_to_jump => pointwise!([value], precision, |[x], _| {
                LocalError::new(x.value, [1.0]).rounded(StoreRounding::Rounded, x.variance == 0.0)
            }),
            StoredAs::Computed => return value,
            StoredAs::Stored => stored(value, FloatFormat::of(dtype), precision),
            StoredAs::StoredReciprocal => {
                Estimate::exact(&[], vec![1.0 / float::round(1.0 / value.value[0], dtype)])
            }
        };
        result.traits = traits;
        result.tidy();
        Arc::new(result)
    }
}

/// `x` as the format holds it. An element that its error may carry to either neighbour gets half a step as its error.
fn stored(x: Arc<Estimate>, format: FloatFormat, precision: &NodePrecision) -> Estimate {
    pointwise!([x], precision, |[x], precision| {
        let reach = REACH * x.variance.sqrt();
        let (low, high) = (format.nearest(x.value - reach), format.nearest(x.value + reach));
        match low == high && low.is_finite() && precision.store.flushed(x.value) == 0.0 {
            true => LocalError::new(low, [0.0]),
            false => {
                LocalError::new(x.value, [1.0]).plus((format.ulp(x.value) / 2.0).powi(2)).stored()
            }
        }
    })
}

/// The 16-bit type that a kernel may store a node's result in.
pub(super) fn stored_type(node: &Node) -> Option<DType> {
    match *node.op() {
        Op::Composite(Composite::Storable(dtype)) => Some(dtype),
        _ => Some(node.dtype()),
    }
    .filter(|&dtype| matches!(dtype, DType::F16 | DType::BF16))
}

/// The last of the forms in which a reader may get a node's result, unless they are all the same.
fn last_form(
    program: &Program,
    node: &Node,
    is_divisor: bool,
    contract: Contract,
) -> Option<StoredAs> {
    let dtype = stored_type(node).filter(|_| inner_stores(node.op()).is_some())?;
    let is_held =
        |value: f64| float::round(value, dtype) == value || !float::round(value, dtype).is_normal();
    let rounds = match *node.op() {
        Op::Cast => !dtype::holds(dtype, program.nodes()[node.operands()[0]].dtype()),
        _ if contract.once => false,
        Op::Scalar(value) if is_divisor && !is_held(1.0 / value) => {
            return Some(StoredAs::StoredReciprocal);
        }
        Op::Scalar(value) => !is_held(value),
        Op::Composite(Composite::Storable(_)) => true,
        // These commute with rounding, or give whole numbers.
        Op::Unary(
            Unary::Neg | Unary::Abs | Unary::Relu | Unary::Floor | Unary::Ceil | Unary::Round,
        )
        | Op::Binary(Binary::Maximum | Binary::Minimum)
        | Op::Input(_) => false,
        ref op => !passes_on(program, node) && !picks(op),
    };
    rounds.then_some(StoredAs::Stored)
}

/// How many values an operation may store on the way to its result. `None` if its rule only knows their errors.
fn inner_stores(op: &Op) -> Option<usize> {
    match *op {
        Op::Norm { weight, bias, .. } => Some(usize::from(weight) + usize::from(bias)),
        Op::Softmax { log: true, .. }
        | Op::Conv2d { .. }
        | Op::Scatter { adds: true, .. }
        | Op::Custom(_)
        | Op::Composite(Composite::Attention(_) | Composite::Logits(_)) => None,
        _ => Some(0),
    }
}
