//! The few operations that every graph is lowered to, and a builder for them.

mod function;
pub(crate) mod index;
mod passes;

pub(crate) use function::{LogitFormula, MatmulPrecision, ScalarFunction};
pub use passes::{Pass, Passes};

use crate::DType;
use crate::tensor::quant::Quant;
use crate::tensor::{dtype, shape};
use index::{BoundsGuard, IndexExpr};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Debug)]
pub(crate) enum PrimitiveKind {
    Input(usize),
    Constant(f64),
    /// Each element's coordinate along an axis.
    Position(usize),
    /// 1 where the guards hold, else 0.
    Inside(Vec<BoundsGuard>),
    /// A function of operands that all have the primitive's shape.
    Map(ScalarFunction),
    /// The first operand at other coordinates. Where a guard fails, a stored operand reads as zero
    /// and any other as something meaningless. A second operand is one that `index` looks up.
    View {
        index: Vec<IndexExpr>,
        guards: Vec<BoundsGuard>,
    },
    /// The operand's elements in the same order.
    Reshape,
    /// Folds each line along an axis, which stays with size 1.
    Reduce(ScalarFunction, usize),
    /// Running sums along an axis.
    Scan(usize),
    /// Both operands have the result's leading axes.
    Matmul(MatmulPrecision),
    /// Operands `q, k, v` and perhaps a mask, which all have the result's leading axes. The mask is added to the
    /// logits, or if it is stored as `bool` hides some of them.
    Attention(LogitFormula),
}

#[derive(Clone, Debug)]
pub(crate) struct Primitive {
    pub kind: PrimitiveKind,
    pub operands: Vec<usize>,
    pub shape: Vec<usize>,
    /// What it is stored as, if it is stored. In a register it has the working type of this.
    pub dtype: DType,
    /// The program's node that it is a part of.
    pub origin: usize,
    /// Whether it is that node's result.
    pub is_result: bool,
    /// Whether it is stored whoever reads it.
    pub must_store: bool,
}

/// A lowered program. Each primitive comes after its operands.
#[derive(Default)]
pub(crate) struct PrimitiveGraph {
    pub nodes: Vec<Primitive>,
    pub outputs: Vec<usize>,
    /// The node that is being lowered.
    pub origin: usize,
    /// Some passes change how an operation is written.
    pub passes: Passes,
    /// For each primitive that is the values of quantised blocks: their format, and the primitive with their bytes.
    pub blocks: HashMap<usize, (Quant, usize)>,
    /// The primitives that have been rounded to `Q8_K` along their last axis.
    pub q8_k: HashSet<usize>,
}

impl PrimitiveGraph {
    pub fn push(
        &mut self,
        kind: PrimitiveKind,
        operands: &[usize],
        shape: &[usize],
        dtype: DType,
    ) -> usize {
        let (operands, shape) = (operands.to_vec(), shape.to_vec());
        self.nodes.push(Primitive {
            kind,
            operands,
            shape,
            dtype,
            origin: self.origin,
            is_result: false,
            must_store: false,
        });
        self.nodes.len() - 1
    }

    pub fn shape(&self, id: usize) -> Vec<usize> {
        self.nodes[id].shape.clone()
    }

    /// Whether a primitive just gives its shape to what the rest of its node computed.
    pub fn only_reshapes(&self, id: usize) -> bool {
        let node = &self.nodes[id];
        matches!(node.kind, PrimitiveKind::Reshape)
            && self.nodes[node.operands[0]].origin == node.origin
    }

    /// The type of a primitive in a register.
    pub fn working(&self, id: usize) -> DType {
        dtype::working(self.nodes[id].dtype)
    }

    /// A primitive with no operands, and the shape and working type of `like`.
    pub fn leaf(&mut self, kind: PrimitiveKind, like: usize) -> usize {
        self.push(kind, &[], &self.shape(like), self.working(like))
    }

    pub fn constant(&mut self, value: f64, like: usize) -> usize {
        self.leaf(PrimitiveKind::Constant(value), like)
    }

    /// A function of operands that broadcast against each other.
    pub fn map(&mut self, function: ScalarFunction, operands: &[usize]) -> usize {
        let to = operands
            .iter()
            .try_fold(vec![], |to, &id| shape::broadcast(&to, &self.nodes[id].shape));
        let to = to.expect("the graph checked the shapes");
        let operands: Vec<usize> = operands.iter().map(|&id| self.broadcast(id, &to)).collect();
        self.push(PrimitiveKind::Map(function), &operands, &to, self.working(operands[0]))
    }

    /// A function of `x` and a constant.
    pub fn map_with(&mut self, function: ScalarFunction, x: usize, constant: f64) -> usize {
        let constant = self.constant(constant, x);
        self.map(function, &[x, constant])
    }

    pub fn reciprocal(&mut self, x: usize) -> usize {
        let one = self.constant(1.0, x);
        self.map(ScalarFunction::Div, &[one, x])
    }

    /// Integers are computed as floats, and must not come out as a negative zero.
    pub fn without_negative_zero(&mut self, x: usize, dtype: DType) -> usize {
        if dtype::is_integer(dtype) { self.map_with(ScalarFunction::Add, x, 0.0) } else { x }
    }

    /// A whole number as an integer of `dtype` has it.
    pub fn wrapped(&mut self, x: usize, dtype: DType) -> usize {
        let dtype::DTypeKind::Integer { least, most } = dtype::facts(dtype).kind else { return x };
        if !dtype::wraps(dtype) {
            return x;
        }
        let low_bits = self.map_with(ScalarFunction::And, x, most - least);
        let from_least = self.map_with(ScalarFunction::Xor, low_bits, least.abs());
        self.map_with(ScalarFunction::Add, from_least, least)
    }

    /// `x` in the working type of `dtype`.
    pub fn convert(&mut self, x: usize, dtype: DType) -> usize {
        let (from, to) = (self.working(x), dtype::working(dtype));
        let function = match to {
            _ if from == to => return x,
            DType::F32 if dtype::is_narrow(dtype) => ScalarFunction::DemoteOdd,
            DType::F32 => ScalarFunction::Demote,
            DType::F64 => ScalarFunction::Promote,
            other => unreachable!("{other} is no working type"),
        };
        self.push(PrimitiveKind::Map(function), &[x], &self.shape(x), to)
    }

    pub fn view(
        &mut self,
        x: usize,
        to: &[usize],
        index: Vec<IndexExpr>,
        guards: Vec<BoundsGuard>,
    ) -> usize {
        self.push(
            PrimitiveKind::View { index, guards: BoundsGuard::needed(guards) },
            &[x],
            to,
            self.nodes[x].dtype,
        )
    }

    /// A view that is `fill` where a guard fails.
    pub fn padded(
        &mut self,
        x: usize,
        to: &[usize],
        index: Vec<IndexExpr>,
        guards: Vec<BoundsGuard>,
        fill: usize,
    ) -> usize {
        let view = self.view(x, to, index, guards.clone());
        match BoundsGuard::needed(guards) {
            guards if guards.is_empty() => view,
            guards => {
                let inside = self.leaf(PrimitiveKind::Inside(guards), view);
                self.map(ScalarFunction::Select, &[inside, view, fill])
            }
        }
    }

    /// `background` with `x` laid over it from `start` along `axis`.
    pub fn overlay(&mut self, x: usize, axis: usize, start: usize, background: usize) -> usize {
        let (to, len) = (self.shape(background), self.nodes[x].shape[axis]);
        if len == 0 {
            return background;
        }
        let mut index = IndexExpr::axes(&to);
        index[axis].constant -= start as i64;
        let guard = BoundsGuard::new(index[axis].clone(), len);
        self.padded(x, &to, index, vec![guard], background)
    }

    pub fn reshape(&mut self, x: usize, to: &[usize]) -> usize {
        if self.nodes[x].shape == to {
            x
        } else {
            self.push(PrimitiveKind::Reshape, &[x], to, self.nodes[x].dtype)
        }
    }

    pub fn broadcast(&mut self, x: usize, to: &[usize]) -> usize {
        let from = self.shape(x);
        if shape::count(&from) == shape::count(to) {
            return self.reshape(x, to);
        }
        let axes = IndexExpr::axes(to).split_off(to.len() - from.len());
        let index =
            axes.into_iter().zip(&from).map(|(i, &size)| if size == 1 { 0.into() } else { i });
        self.view(x, to, index.collect(), vec![])
    }

    /// `x` with a new axis of this size before `axis`. It is stored, and not computed once for each repeat.
    pub fn repeated(&mut self, x: usize, axis: usize, size: usize) -> usize {
        self.nodes[x].must_store |= !matches!(self.nodes[x].kind, PrimitiveKind::View { .. });
        let mut to = self.shape(x);
        to.insert(axis, size);
        let mut index = IndexExpr::axes(&to);
        index.remove(axis);
        self.view(x, &to, index, vec![])
    }

    /// Folds lines with `Add`, `Max` or `Min`.
    pub fn reduce(&mut self, function: ScalarFunction, x: usize, axis: usize) -> usize {
        let to = shape::with_size(&self.nodes[x].shape, axis, 1);
        match self.nodes[x].shape[axis] {
            0 => self.push(PrimitiveKind::Constant(function.identity()), &[], &to, self.working(x)),
            1 => self.map_with(function, x, function.identity()),
            _ => self.push(PrimitiveKind::Reduce(function, axis), &[x], &to, self.working(x)),
        }
    }

    pub fn mean(&mut self, x: usize, axis: usize) -> usize {
        let sum = self.reduce(ScalarFunction::Add, x, axis);
        self.map_with(ScalarFunction::Div, sum, self.nodes[x].shape[axis] as f64)
    }
}
