//! The kernel IR. It knows loops, loads and arithmetic, and nothing of any machine.

use crate::DType;
use crate::primitives::index::{BoundsGuard, IndexExpr, IndexFactor, LoopVar, Substitution};
use crate::primitives::{LogitFormula, MatmulPrecision, ScalarFunction};

/// A stored tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum IrBuffer {
    /// The primitive with this number.
    Value(usize),
    /// A copy of it for diagnosis, in its working type.
    Tap(usize),
}

/// An element of a buffer. Where a guard fails, a load gives zero and a store does nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BufferAccess {
    pub buffer: IrBuffer,
    pub dtype: DType,
    pub offset: IndexExpr,
    pub guards: Vec<BoundsGuard>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IrInstruction {
    /// The bits of an `f64`.
    Constant(u64),
    Load(BufferAccess),
    Position(IndexExpr),
    /// 1 where the guards hold, else 0.
    Inside(Vec<BoundsGuard>),
    Apply(ScalarFunction, Vec<usize>),
    /// A value folded over the kernel's line.
    Reduce(ScalarFunction, usize),
    /// The sum of a value along the line so far.
    Scan(usize),
    /// The element of a matrix product or of attention, in an epilogue.
    Product,
}

/// An instruction's result. Instructions refer to one another by position, without cycles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IrValue {
    pub instruction: IrInstruction,
    /// `F32` or `F64`.
    pub register: DType,
}

/// What a kernel does at one point of its loops.
#[derive(Clone, Debug, Default)]
pub(crate) struct KernelBody {
    pub values: Vec<IrValue>,
    pub stores: Vec<(BufferAccess, usize)>,
}

/// The loop that reductions and scans run along.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReductionLoop {
    pub axis: usize,
    /// Whether vectors should lie along it. Otherwise each lane takes a line of its own.
    pub is_vectorised: bool,
}

/// A body for each point of a shape, whose variables are `Var::Axis`.
#[derive(Clone, Debug)]
pub(crate) struct LoopKernel {
    pub shape: Vec<usize>,
    pub line: Option<ReductionLoop>,
    pub body: KernelBody,
}

/// Batched matrix products that share their left operand.
#[derive(Clone, Debug)]
pub(crate) struct MatmulKernel {
    pub batch: usize,
    pub rows: usize,
    pub depth: usize,
    pub register: DType,
    pub factors: MatmulPrecision,
    /// In `Var::Batch`, `Var::Row` and `Var::Depth`.
    pub left: BufferAccess,
    pub parts: Vec<MatmulPart>,
}

/// One product of a [`MatmulKernel`].
#[derive(Clone, Debug)]
pub(crate) struct MatmulPart {
    pub columns: usize,
    /// In `Var::Batch`, `Var::Depth` and `Var::Column`.
    pub right: BufferAccess,
    /// In `Var::Batch`, `Var::Row` and `Var::Column`.
    pub epilogue: KernelBody,
}

/// Attention for each of a batch of heads. Every access is also in `Var::Batch`.
#[derive(Clone, Debug)]
pub(crate) struct AttentionKernel {
    pub batch: usize,
    pub queries: usize,
    pub keys: usize,
    /// That of queries and keys, and that of values.
    pub widths: [usize; 2],
    pub register: DType,
    pub logits: LogitFormula,
    /// In `Var::Row` and `Var::Depth`.
    pub query: BufferAccess,
    /// In `Var::Column` and `Var::Depth`, as `value` is.
    pub key: BufferAccess,
    pub value: BufferAccess,
    /// In `Var::Row` and `Var::Column`.
    pub mask: Option<BufferAccess>,
    /// In `Var::Row` and `Var::Depth`.
    pub epilogue: KernelBody,
}

#[derive(Clone, Debug)]
pub(crate) enum KernelKind {
    Attention(Box<AttentionKernel>),
    Loops(LoopKernel),
    Matmul(MatmulKernel),
}

#[derive(Clone, Debug)]
pub(crate) struct IrKernel {
    pub work: KernelKind,
    /// The program's nodes that it computes.
    pub origins: Vec<usize>,
}

impl BufferAccess {
    /// The access under a substitution, with further guards.
    pub fn substitute(&self, replace: Substitution<'_>, guards: &[BoundsGuard]) -> Self {
        let guards = BoundsGuard::substitute(&self.guards, replace)
            .into_iter()
            .chain(guards.iter().cloned());
        Self {
            offset: self.offset.substitute(replace),
            guards: BoundsGuard::needed(guards),
            ..*self
        }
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
    /// The body under a substitution. Each access that `is_bounded` picks gets `guards` too.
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
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut KernelBody> {
        match &mut self.work {
            KernelKind::Loops(loops) => vec![&mut loops.body],
            KernelKind::Attention(attention) => vec![&mut attention.epilogue],
            KernelKind::Matmul(matmul) => {
                matmul.parts.iter_mut().map(|part| &mut part.epilogue).collect()
            }
        }
    }

    pub fn loads(&self) -> Vec<&BufferAccess> {
        let mut loads = match &self.work {
            KernelKind::Loops(_) => vec![],
            KernelKind::Attention(own) => {
                [&own.query, &own.key, &own.value].into_iter().chain(&own.mask).collect()
            }
            KernelKind::Matmul(matmul) => [&matmul.left]
                .into_iter()
                .chain(matmul.parts.iter().map(|part| &part.right))
                .collect(),
        };
        loads.extend(self.bodies().into_iter().flat_map(KernelBody::loads));
        loads
    }

    pub fn stores(&self) -> Vec<&BufferAccess> {
        self.bodies().into_iter().flat_map(|body| &body.stores).map(|(access, _)| access).collect()
    }

    /// The buffers that it reads, each once and with its dtype.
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

    /// The buffers that it writes, each once and with its dtype.
    pub fn writes(&self) -> Vec<(IrBuffer, DType)> {
        distinct(self.stores().iter().map(|access| (access.buffer, access.dtype)).collect())
    }

    /// Whether any value is an `f64`.
    pub fn is_wide(&self) -> bool {
        let mut values = self.bodies().into_iter().flat_map(|body| &body.values);
        values.any(|value| value.register == DType::F64)
    }
}

/// The first of each, in order.
fn distinct(buffers: Vec<(IrBuffer, DType)>) -> Vec<(IrBuffer, DType)> {
    let mut seen = std::collections::HashSet::new();
    buffers.into_iter().filter(|(buffer, _)| seen.insert(*buffer)).collect()
}
