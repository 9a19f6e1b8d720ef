//! The kernel IR: loops, loads, arithmetic and stores, independent of the target machine.

use crate::DType;
use crate::primitives::index::{BoundsGuard, IndexExpr, IndexFactor, LoopVar, Substitution};
use crate::primitives::{LogitFormula, MatmulPrecision, ScalarFunction, SortPass};

/// A tensor in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum IrBuffer {
    /// The result of the node with this index in the graph of primitive operations.
    Value(usize),
    /// A tap: an extra copy of the result of the primitive operation with this index. It is kept
    /// for diagnosis, in the type that it was computed in (f32 or f64).
    Tap(usize),
}

/// A load or store of one element of a buffer. Where one of the bounds checks in `guards` fails, a
/// load gives zero and a store does nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BufferAccess {
    pub buffer: IrBuffer,
    pub dtype: DType,
    pub offset: IndexExpr,
    pub guards: Vec<BoundsGuard>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IrInstruction {
    /// A constant, as the bits of an `f64` so that it can be hashed.
    Constant(u64),
    Load(BufferAccess),
    /// The value of an index expression, as a float.
    Position(IndexExpr),
    /// 1 where all of these bounds checks pass, and otherwise 0.
    Inside(Vec<BoundsGuard>),
    Apply(ScalarFunction, Vec<usize>),
    /// The value with this index, reduced with the function along the kernel's reduction axis.
    Reduce(ScalarFunction, usize),
    /// The running sum of the value with this index along the kernel's reduction axis.
    Scan(usize),
    /// In an epilogue, the current element of the result of the matrix product or attention.
    Product,
}

/// An instruction and the type of its result. Instructions refer to one another by index in
/// [`KernelBody::values`], without cycles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IrValue {
    pub instruction: IrInstruction,
    /// The type that the value is computed in: `F32` or `F64`.
    pub register: DType,
}

/// What a kernel computes and stores in one iteration of its loops.
#[derive(Clone, Debug, Default)]
pub(crate) struct KernelBody {
    pub values: Vec<IrValue>,
    /// Each store's destination, and the index of the value to store.
    pub stores: Vec<(BufferAccess, usize)>,
}

/// The loop of a kernel's reductions and scans. A line is one slice along its axis, and fields of
/// this type are called `line`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReductionLoop {
    pub axis: usize,
    /// Whether a vector's lanes lie along the reduction axis. Otherwise each lane computes a
    /// separate reduction.
    pub is_vectorised: bool,
}

/// A kernel that runs its body at each point of `shape`. Its indices use `LoopVar::Axis`.
#[derive(Clone, Debug)]
pub(crate) struct LoopKernel {
    pub shape: Vec<usize>,
    pub line: Option<ReductionLoop>,
    pub body: KernelBody,
}

/// One or more batched matrix products that share their left operand.
#[derive(Clone, Debug)]
pub(crate) struct MatmulKernel {
    pub batch: usize,
    pub rows: usize,
    /// The size of the summed dimension, often called K.
    pub depth: usize,
    pub register: DType,
    pub precision: MatmulPrecision,
    /// The left operand, indexed by the loop variables `Batch`, `Row` and `Depth` (the summed
    /// dimension).
    pub left: BufferAccess,
    pub parts: Vec<MatmulPart>,
}

/// One of the matrix products of a [`MatmulKernel`], which all share its left operand.
#[derive(Clone, Debug)]
pub(crate) struct MatmulPart {
    pub columns: usize,
    /// The right operand, indexed by the loop variables `Batch`, `Depth` (the summed dimension) and
    /// `Column`.
    pub right: BufferAccess,
    /// The elementwise operations on the product, and its stores. Indexed by the loop variables
    /// `Batch`, `Row` and `Column`.
    pub epilogue: KernelBody,
}

/// Attention over a batch of heads. The loop variable `Row` counts queries, `Column` counts keys,
/// and `Depth` runs over the head dimension. Every access may also use `Batch`.
#[derive(Clone, Debug)]
pub(crate) struct AttentionKernel {
    pub batch: usize,
    pub queries: usize,
    pub keys: usize,
    /// The head dimension of the queries and keys, and that of the values.
    pub widths: [usize; 2],
    pub register: DType,
    pub logits: LogitFormula,
    /// Indexed by the loop variables `Row` (the query) and `Depth` (the head dimension).
    pub query: BufferAccess,
    /// `key` and `value` are both indexed by the loop variables `Column` (the key) and `Depth` (the
    /// head dimension).
    pub key: BufferAccess,
    pub value: BufferAccess,
    /// Indexed by the loop variables `Row` (the query) and `Column` (the key).
    pub mask: Option<BufferAccess>,
    /// Stores the result. Indexed by the loop variables `Row` (the query) and `Depth` (the values'
    /// head dimension).
    pub epilogue: KernelBody,
}

/// One pass of a merge sort over each of `lines` rows.
#[derive(Clone, Debug)]
pub(crate) struct SortKernel {
    pub lines: usize,
    pub pass: SortPass,
    /// The elements to sort, indexed by the loop variables `Row` and `Column`. In a pass that
    /// merges, the whole buffer of the pass before it.
    pub source: BufferAccess,
    /// The whole buffer that gets this pass's records.
    pub result: BufferAccess,
}

/// A batch of matrices of `targets` rows, each changed by `updates` rows of `src`. The operands are
/// indexed by the loop variables `Batch`, `Row` and `Column`.
#[derive(Clone, Debug)]
pub(crate) struct ScatterKernel {
    pub batch: usize,
    pub targets: usize,
    pub updates: usize,
    pub columns: usize,
    /// Whether an update is added to its target. Otherwise it replaces the target.
    pub adds: bool,
    /// The values before any update.
    pub start: BufferAccess,
    /// The row that each element of `src` goes to.
    pub ids: BufferAccess,
    pub src: BufferAccess,
    /// The whole buffer of the result, which is f32 or f64.
    pub result: BufferAccess,
}

#[derive(Clone, Debug)]
pub(crate) enum KernelKind {
    Attention(Box<AttentionKernel>),
    Loops(LoopKernel),
    Matmul(MatmulKernel),
    Scatter(Box<ScatterKernel>),
    Sort(SortKernel),
}

#[derive(Clone, Debug)]
pub(crate) struct IrKernel {
    pub work: KernelKind,
    /// The indices of the nodes in the user's graph that this kernel computes.
    pub origins: Vec<usize>,
}

impl BufferAccess {
    /// This access with its loop variables substituted, and with the bounds checks `guards` added.
    pub fn substitute(&self, replace: Substitution<'_>, guards: &[BoundsGuard]) -> Self {
        let existing = BoundsGuard::substitute(&self.guards, replace);
        let guards = BoundsGuard::needed(existing.into_iter().chain(guards.iter().cloned()));
        Self { offset: self.offset.substitute(replace), guards, ..*self }
    }

    pub fn indices(&self) -> impl Iterator<Item = &IndexExpr> {
        self.guards.iter().map(|guard| &guard.index).chain([&self.offset])
    }

    pub fn uses(&self, var: LoopVar) -> bool {
        self.indices().any(|index| index.uses(var))
    }
}

impl IrInstruction {
    pub fn operands(&self) -> &[usize] {
        match self {
            Self::Apply(_, operands) => operands,
            Self::Reduce(_, operand) | Self::Scan(operand) => std::slice::from_ref(operand),
            _ => &[],
        }
    }

    pub fn indices(&self) -> Vec<&IndexExpr> {
        match self {
            Self::Load(access) => access.indices().collect(),
            Self::Position(index) => vec![index],
            Self::Inside(guards) => guards.iter().map(|guard| &guard.index).collect(),
            _ => vec![],
        }
    }
}

impl KernelBody {
    /// This body with its loop variables substituted. The bounds checks `guards` are added to each
    /// load or store for which `is_bounded` is true.
    pub fn substitute(
        &self,
        replace: Substitution<'_>,
        guards: &[BoundsGuard],
        is_bounded: impl Fn(&BufferAccess) -> bool,
    ) -> Self {
        let access = |access: &BufferAccess| {
            access.substitute(replace, if is_bounded(access) { guards } else { &[] })
        };
        let value = |value: &IrValue| {
            let instruction = match &value.instruction {
                IrInstruction::Load(from) => IrInstruction::Load(access(from)),
                IrInstruction::Position(index) => {
                    IrInstruction::Position(index.substitute(replace))
                }
                IrInstruction::Inside(guards) => {
                    IrInstruction::Inside(BoundsGuard::substitute(guards, replace))
                }
                other => other.clone(),
            };
            IrValue { instruction, register: value.register }
        };
        Self {
            values: self.values.iter().map(value).collect(),
            stores: self.stores.iter().map(|(to, value)| (access(to), *value)).collect(),
        }
    }

    pub fn loads(&self) -> impl Iterator<Item = &BufferAccess> {
        self.values.iter().filter_map(|value| match &value.instruction {
            IrInstruction::Load(access) => Some(access),
            _ => None,
        })
    }

    pub fn accesses(&self) -> impl Iterator<Item = &BufferAccess> {
        self.loads().chain(self.stores.iter().map(|(access, _)| access))
    }

    pub fn indices(&self) -> impl Iterator<Item = &IndexExpr> {
        let stored = self.stores.iter().flat_map(|(access, _)| access.indices());
        self.values.iter().flat_map(|value| value.instruction.indices()).chain(stored)
    }
}

impl IrKernel {
    pub fn bodies(&self) -> Vec<&KernelBody> {
        match &self.work {
            KernelKind::Loops(loops) => vec![&loops.body],
            KernelKind::Attention(attention) => vec![&attention.epilogue],
            KernelKind::Matmul(matmul) => matmul.parts.iter().map(|part| &part.epilogue).collect(),
            KernelKind::Scatter(_) | KernelKind::Sort(_) => vec![],
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut KernelBody> {
        match &mut self.work {
            KernelKind::Loops(loops) => vec![&mut loops.body],
            KernelKind::Attention(attention) => vec![&mut attention.epilogue],
            KernelKind::Matmul(matmul) => {
                matmul.parts.iter_mut().map(|part| &mut part.epilogue).collect()
            }
            KernelKind::Scatter(_) | KernelKind::Sort(_) => vec![],
        }
    }

    pub fn loads(&self) -> Vec<&BufferAccess> {
        let mut loads = match &self.work {
            KernelKind::Loops(_) => vec![],
            KernelKind::Attention(attention) => {
                let AttentionKernel { query, key, value, mask, .. } = &**attention;
                [query, key, value].into_iter().chain(mask).collect()
            }
            KernelKind::Matmul(MatmulKernel { left, parts, .. }) => {
                [left].into_iter().chain(parts.iter().map(|part| &part.right)).collect()
            }
            KernelKind::Scatter(scatter) => vec![&scatter.start, &scatter.ids, &scatter.src],
            KernelKind::Sort(sort) => vec![&sort.source],
        };
        loads.extend(self.bodies().into_iter().flat_map(KernelBody::loads));
        loads
    }

    pub fn stores(&self) -> Vec<&BufferAccess> {
        match &self.work {
            KernelKind::Scatter(scatter) => vec![&scatter.result],
            KernelKind::Sort(sort) => vec![&sort.result],
            _ => {
                let stores = self.bodies().into_iter().flat_map(|body| &body.stores);
                stores.map(|(access, _)| access).collect()
            }
        }
    }

    /// The distinct buffers that the kernel reads, with their dtypes. This includes the index
    /// tensors of gathers.
    pub fn reads(&self) -> Vec<(IrBuffer, DType)> {
        let loads = self.loads();
        let mut reads: Vec<_> = loads.iter().map(|access| (access.buffer, access.dtype)).collect();
        let in_bodies = self.bodies().into_iter().flat_map(KernelBody::indices);
        for index in loads.iter().flat_map(|access| access.indices()).chain(in_bodies) {
            index.visit(&mut |atom| {
                if let IndexFactor::Lookup { source, .. } = *atom {
                    reads.push((IrBuffer::Value(source), DType::I64));
                }
            });
        }
        distinct(reads)
    }

    /// The distinct buffers that the kernel writes, with their dtypes.
    pub fn writes(&self) -> Vec<(IrBuffer, DType)> {
        distinct(self.stores().iter().map(|access| (access.buffer, access.dtype)).collect())
    }

    /// Whether the kernel computes any value in `f64`.
    pub fn uses_f64(&self) -> bool {
        let mut values = self.bodies().into_iter().flat_map(|body| &body.values);
        values.any(|value| value.register == DType::F64)
    }
}

/// Removes repeated buffers, keeping the first occurrence of each.
fn distinct(buffers: Vec<(IrBuffer, DType)>) -> Vec<(IrBuffer, DType)> {
    let mut seen = std::collections::HashSet::new();
    buffers.into_iter().filter(|(buffer, _)| seen.insert(*buffer)).collect()
}
