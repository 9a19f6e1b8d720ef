//! Primitives: the few simple operations that the fusing compiler works on, and a builder for
//! graphs of them.
//!
//! Each operation in `ops` lowers itself to primitives, and `compile` then groups those into
//! kernels. A primitive is identified by its index in [`PrimitiveGraph::nodes`].

mod function;
pub(crate) mod index;
mod passes;
mod sort;

pub(crate) use function::{LogitFormula, MatmulPrecision, ScalarFunction};
pub use passes::{Pass, Passes};
pub(crate) use sort::SortPass;

use crate::DType;
use crate::tensor::quant::Quant;
use crate::tensor::{dtype, shape};
use index::{BoundsGuard, IndexExpr};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Debug)]
pub(crate) enum PrimitiveKind {
    /// The program's input at this position.
    Input(usize),
    Constant(f64),
    /// Each element's coordinate along an axis.
    Position(usize),
    /// 1 at the coordinates where all of these bounds checks pass, and 0 elsewhere.
    Inside(Vec<BoundsGuard>),
    /// An elementwise function. All operands have the primitive's shape.
    Map(ScalarFunction),
    /// Reads the first operand at the coordinates `index`. Where a bounds check in `guards` fails,
    /// an operand in memory reads as zero, and one computed in the same kernel has an arbitrary
    /// value. If `index` loads indices from a tensor, as a gather does, that tensor is the second
    /// operand.
    View {
        index: Vec<IndexExpr>,
        guards: Vec<BoundsGuard>,
    },
    /// The operand's elements in the same row-major order, with another shape.
    Reshape,
    /// Reduces an axis with the function. The axis is kept, with size 1.
    Reduce(ScalarFunction, usize),
    /// Running sums along an axis.
    Scan(usize),
    /// A batched matrix product. Both operands have the same batch axes as the result.
    Matmul(MatmulPrecision),
    /// Attention on the operands `q, k, v` and an optional mask, all with the same batch axes as
    /// the result. A float mask is added to the logits. A `bool` mask hides the logits where it is
    /// false.
    Attention(LogitFormula),
    /// One pass of a merge sort of each row of a matrix. The operand of the first pass has the
    /// elements to sort, and that of each later pass is the pass before it.
    Sort(SortPass),
    /// With operands `x, ids, src` of three axes each: `x`, in which `src[b][i][j]` replaces or is
    /// added to the element `[b][ids[b][i][j]][j]`, in the order of `i`. Its dtype is f32 or f64.
    Scatter {
        adds: bool,
    },
}

impl PrimitiveKind {
    /// Whether the primitive only rearranges its operand's elements, as a view or a reshape does.
    pub fn is_view(&self) -> bool {
        matches!(self, Self::View { .. } | Self::Reshape)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Primitive {
    pub kind: PrimitiveKind,
    pub operands: Vec<usize>,
    pub shape: Vec<usize>,
    /// The dtype in memory, if the primitive is stored. In a register it is f32 or f64, as
    /// `dtype::working` gives for this dtype.
    pub dtype: DType,
    /// The program node that this primitive was lowered from.
    pub origin: usize,
    /// Whether this is the result of the node `origin`, and not an intermediate step of it.
    pub is_result: bool,
    /// Whether the primitive is always stored in memory, and never fused into its readers.
    pub must_store: bool,
}

/// A program that has been decomposed (lowered) into primitives, the simple steps that the compiler
/// fuses into kernels. Each primitive comes after its operands.
#[derive(Default)]
pub(crate) struct PrimitiveGraph {
    pub nodes: Vec<Primitive>,
    pub outputs: Vec<usize>,
    /// The index of the program node that is being decomposed into primitives. Each new primitive
    /// records it as its origin.
    pub origin: usize,
    /// The compiler passes that are switched on. Some of them change which primitives an operation
    /// is decomposed into.
    pub passes: Passes,
    /// Maps each primitive that holds dequantised values to their block format and to the primitive
    /// that holds the raw blocks. A matmul can then read the blocks directly.
    pub blocks: HashMap<usize, (Quant, usize)>,
    /// The primitives whose values have been rounded to GGML's `Q8_K` format along their last axis.
    /// A matmul of such values with quantised weights can use integer dot products.
    pub q8_k: HashSet<usize>,
    /// The primitive of each sort pass, by the primitive that is sorted and the sorted axis.
    pub sort_passes: HashMap<(usize, usize, SortPass), usize>,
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

    /// Whether a primitive merely reshapes a value that was computed for the same program node.
    pub fn only_reshapes(&self, id: usize) -> bool {
        let node = &self.nodes[id];
        matches!(node.kind, PrimitiveKind::Reshape)
            && self.nodes[node.operands[0]].origin == node.origin
    }

    /// The type that a primitive has in a register: f32 or f64.
    pub fn working(&self, id: usize) -> DType {
        dtype::working(self.nodes[id].dtype)
    }

    /// Adds a primitive with no operands, such as a constant. It gets the shape and the register
    /// type (f32 or f64) of the primitive `like`.
    pub fn leaf(&mut self, kind: PrimitiveKind, like: usize) -> usize {
        self.push(kind, &[], &self.shape(like), self.working(like))
    }

    pub fn constant(&mut self, value: f64, like: usize) -> usize {
        self.leaf(PrimitiveKind::Constant(value), like)
    }

    /// Applies an elementwise function to operands, which are broadcast against each other.
    pub fn map(&mut self, function: ScalarFunction, operands: &[usize]) -> usize {
        let mut shapes = operands.iter().map(|&id| &self.nodes[id].shape);
        let to = shapes.try_fold(vec![], |to, from| shape::broadcast(&to, from));
        let to = to.expect("the graph checked the shapes");
        let operands: Vec<usize> = operands.iter().map(|&id| self.broadcast(id, &to)).collect();
        self.push(PrimitiveKind::Map(function), &operands, &to, self.working(operands[0]))
    }

    /// Applies a binary function to `x` and a constant.
    pub fn map_with(&mut self, function: ScalarFunction, x: usize, constant: f64) -> usize {
        let constant = self.constant(constant, x);
        self.map(function, &[x, constant])
    }

    pub fn reciprocal(&mut self, x: usize) -> usize {
        let one = self.constant(1.0, x);
        self.map(ScalarFunction::Div, &[one, x])
    }

    /// Turns -0.0 into 0.0 if `dtype` is an integer type. Integers are computed as floats, but have
    /// no negative zero.
    pub fn without_negative_zero(&mut self, x: usize, dtype: DType) -> usize {
        if dtype::is_integer(dtype) { self.map_with(ScalarFunction::Add, x, 0.0) } else { x }
    }

    /// Wraps the integer `x` around into the range of `dtype`, as two's complement does. Returns
    /// `x` unchanged for dtypes that do not wrap.
    pub fn wrapped(&mut self, x: usize, dtype: DType) -> usize {
        let dtype::DTypeKind::Integer { least, most } = dtype::facts(dtype).kind else { return x };
        if !dtype::wraps(dtype) {
            return x;
        }
        let low_bits = self.map_with(ScalarFunction::And, x, most - least);
        let from_least = self.map_with(ScalarFunction::Xor, low_bits, least.abs());
        self.map_with(ScalarFunction::Add, from_least, least)
    }

    /// Converts `x` to the register type (f32 or f64) in which values of `dtype` are computed. For
    /// a low-precision `dtype`, f64 is rounded to odd, so that the later rounding to `dtype` equals
    /// a direct one.
    pub fn convert(&mut self, x: usize, dtype: DType) -> usize {
        let (from, to) = (self.working(x), dtype::working(dtype));
        let function = match to {
            _ if from == to => return x,
            DType::F32 if dtype::is_low_precision(dtype) => ScalarFunction::DemoteOdd,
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
        let view = PrimitiveKind::View { index, guards: BoundsGuard::needed(guards) };
        self.push(view, &[x], to, self.nodes[x].dtype)
    }

    /// Adds a view of shape `to` that reads `x` at the coordinates `index`. Where a bounds check in
    /// `guards` fails, it has the value of the primitive `fill` instead.
    pub fn padded(
        &mut self,
        x: usize,
        to: &[usize],
        index: Vec<IndexExpr>,
        guards: Vec<BoundsGuard>,
        fill: usize,
    ) -> usize {
        let view = self.view(x, to, index, guards.clone());
        let guards = BoundsGuard::needed(guards);
        if guards.is_empty() {
            return view;
        }
        let inside = self.leaf(PrimitiveKind::Inside(guards), view);
        self.map(ScalarFunction::Select, &[inside, view, fill])
    }

    /// `background`, with `x` replacing the range of `axis` that begins at `start`.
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
            return x;
        }
        self.push(PrimitiveKind::Reshape, &[x], to, self.nodes[x].dtype)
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

    /// Reduces `axis` with `Add`, `Max` or `Min`. The axis is kept, with size 1.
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
