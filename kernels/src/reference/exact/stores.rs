//! Enumerates which values a kernel may store in 16 bits on the way to a discontinuity.
//!
//! The budget normally models a rounding as a random error. Before a quantiser, a 16-bit error of
//! that kind lets nearly every element reach a discontinuity, so almost any output would pass. But
//! the rounding is not really random: each reader gets a whole tensor either as it was stored or as
//! it was computed. If there are few such places, every combination of them can be tried.

use super::plan::{only_copies, selects};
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

/// A place where a kernel may round a value to 16 bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StorePoint {
    /// Between a node and one of its readers.
    Between { from: usize, to: usize },
    /// After a step inside a node.
    Inside { node: usize, step: usize },
}

/// The form in which an operation gets a value that a kernel may or may not round to 16 bits. The
/// order of the variants matters: a [`StorePoint`] allows all forms up to some last one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StoredAs {
    /// As it was computed in the working type (f32).
    Computed,
    /// Rounded to 16 bits.
    Stored,
    /// As a scalar divisor whose reciprocal is rounded to 16 bits.
    StoredReciprocal,
}

/// One combination of choices: whether a kernel rounds to 16 bits, at each place where it may do so
/// on the way to a discontinuity.
#[derive(Clone)]
pub(crate) struct StoreChoices {
    /// For each node, whether its result stays in `f32`, so that any rounding to 16 bits is applied
    /// separately for each reader.
    is_unrounded: Vec<bool>,
    /// For each node, whether its result leads to one of the discontinuous nodes that these choices
    /// were listed for.
    leads_to_jump: Vec<bool>,
    /// For each place on the way to a discontinuity where a kernel may round to 16 bits: the chosen
    /// form of the value, and the last [`StoredAs`] variant that is possible there.
    forms: BTreeMap<StorePoint, [StoredAs; 2]>,
}

impl StoreChoices {
    /// All combinations of rounding to 16 bits or not, on the way to the discontinuous nodes
    /// `jumps`. Returns none if there are fewer than two or more than `most`, or if the contract
    /// sets `precision`. The two likeliest come first: storing nothing, as a fused kernel does, and
    /// storing every computed result, as an unfused one does.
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
        for (point, &[_, last]) in &first.forms {
            let others =
                [StoredAs::Stored, StoredAs::StoredReciprocal].into_iter().take(last as usize);
            let with = |form: StoredAs, stores: &Self| {
                let mut stores = stores.clone();
                stores.forms.insert(*point, [form, last]);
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
            let is_usual = |(point, forms): (&StorePoint, &[StoredAs; 2])| match *point {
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

    /// Walks back from the discontinuous nodes `jumps` to find the places where a kernel may round
    /// to 16 bits, and chooses to round at none of them.
    fn storing_nothing(
        program: &Program,
        jumps: impl Iterator<Item = usize>,
        contract: Contract,
    ) -> Self {
        let nodes = program.nodes();
        let mut leads_to_jump = vec![false; nodes.len()];
        let mut is_unrounded = vec![false; nodes.len()];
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
                let point = StorePoint::Inside { node: to, step };
                forms.insert(point, [StoredAs::Computed, StoredAs::Stored]);
            }
            for (slot, &from) in node.operands().iter().enumerate() {
                leads_to_jump[from] = true;
                let is_divisor = *node.op() == Op::Binary(Binary::Div) && slot == 1;
                if let Some(last) = last_form(program, &nodes[from], is_divisor, contract) {
                    forms.insert(StorePoint::Between { from, to }, [StoredAs::Computed, last]);
                }
            }
        }
        Self { is_unrounded, leads_to_jump, forms }
    }

    pub(super) fn is_unrounded(&self, node: usize) -> bool {
        self.is_unrounded[node]
    }

    /// An `f32` result `value` as its reader gets it at `point`: rounded to `dtype` or not, as
    /// these choices say. `point` is `None` for an output. An output, or a reader that leads to no
    /// discontinuity, may get either form, so the rounding is a random error there.
    pub(super) fn as_read(
        &self,
        value: Arc<Estimate>,
        point: Option<StorePoint>,
        dtype: DType,
        precision: &NodePrecision,
    ) -> Arc<Estimate> {
        let (origin, precision) = (value.origin, &precision.storing_in(dtype));
        let leads_to_jump = match point {
            Some(StorePoint::Between { to, .. }) => self.leads_to_jump[to],
            other => other.is_some(),
        };
        let forms = point.and_then(|point| self.forms.get(&point));
        let mut result = match forms.map_or(StoredAs::Computed, |forms| forms[0]) {
            _ if !leads_to_jump => pointwise!([value], precision, |[x], _| {
                LocalError::new(x.value, [1.0]).rounded(StoreRounding::Rounded, x.variance == 0.0)
            }),
            StoredAs::Computed => return value,
            StoredAs::Stored => stored(value, FloatFormat::of(dtype), precision),
            StoredAs::StoredReciprocal => {
                Estimate::exact(&[], vec![1.0 / float::round(1.0 / value.value[0], dtype)])
            }
        };
        result.origin = origin;
        result.drop_zero_errors();
        Arc::new(result)
    }
}

/// `x` rounded to `format`. An element that rounds to the same value throughout its error becomes
/// exact. One that may round to either neighbour gets half an ulp as an extra error.
fn stored(x: Arc<Estimate>, format: FloatFormat, precision: &NodePrecision) -> Estimate {
    pointwise!([x], precision, |[x], precision| {
        let reach = REACH * x.variance.sqrt();
        let (low, high) = (format.nearest(x.value - reach), format.nearest(x.value + reach));
        let half_ulp = format.ulp(x.value) / 2.0;
        match low == high && low.is_finite() && precision.store.flushed(x.value) == 0.0 {
            true => LocalError::new(low, [0.0]),
            false => LocalError::new(x.value, [1.0]).plus(half_ulp.powi(2)).stored(),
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

/// Which roundings of `node`'s result to try for an operation that reads it, besides no rounding.
///
/// - `Stored`: the result rounded to 16 bits.
/// - `StoredReciprocal`: that, and also a scalar divisor's reciprocal rounded to 16 bits.
/// - `None`: nothing, because the result has no 16-bit type, rounding would not change it,
///   `contract.once` rules rounding out, or the node's rounding is modelled only as a random error.
fn last_form(
    program: &Program,
    node: &Node,
    is_divisor: bool,
    contract: Contract,
) -> Option<StoredAs> {
    let dtype = stored_type(node).filter(|_| inner_stores(node.op()).is_some())?;
    // A scalar that overflows or becomes zero in `dtype` also counts as exact.
    let is_exact = |x: f64| float::round(x, dtype) == x || !float::round(x, dtype).is_normal();
    let rounds = match *node.op() {
        Op::Cast => !dtype::covers(dtype, program.nodes()[node.operands()[0]].dtype()),
        _ if contract.once => false,
        Op::Scalar(value) if is_divisor && !is_exact(1.0 / value) => {
            return Some(StoredAs::StoredReciprocal);
        }
        Op::Scalar(value) => !is_exact(value),
        Op::Composite(Composite::Storable(_)) => true,
        // These operations commute with rounding or give whole numbers, so storing their result in
        // 16 bits adds no choice.
        Op::Unary(
            Unary::Neg | Unary::Abs | Unary::Relu | Unary::Floor | Unary::Ceil | Unary::Round,
        )
        | Op::Binary(Binary::Maximum | Binary::Minimum)
        | Op::Input(_) => false,
        ref op => !only_copies(program, node) && !selects(op),
    };
    rounds.then_some(StoredAs::Stored)
}

/// How many intermediate values an operation may store in 16 bits. `None` if its rounding rule
/// models them only as random errors, so that they cannot be enumerated.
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
