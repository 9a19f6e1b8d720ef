//! The kernel IR. It knows loops, loads and arithmetic, and nothing of any machine.

use crate::DType;
use crate::primitives::index::{Atom, Guard, Index, Substitution, Var};
use crate::primitives::{Factors, Function, Logits};

/// A stored tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Buffer {
    /// The primitive with this number.
    Value(usize),
    /// A copy of it for diagnosis, in its working type.
    Tap(usize),
}

/// An element of a buffer. Where a guard fails, a load gives zero and a store does nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub buffer: Buffer,
    pub dtype: DType,
    pub offset: Index,
    pub guards: Vec<Guard>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Instruction {
    /// The bits of an `f64`.
    Constant(u64),
    Load(Access),
    Position(Index),
    /// 1 where the guards hold, else 0.
    Inside(Vec<Guard>),
    Apply(Function, Vec<usize>),
    /// A value folded over the kernel's line.
    Reduce(Function, usize),
    /// The sum of a value along the line so far.
    Scan(usize),
    /// The element of a matrix product or of attention, in an epilogue.
    Product,
}

/// An instruction's result. Instructions refer to one another by position, without cycles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value {
    pub instruction: Instruction,
    /// `F32` or `F64`.
    pub register: DType,
}

/// What a kernel does at one point of its loops.
#[derive(Clone, Debug, Default)]
pub(crate) struct Body {
    pub values: Vec<Value>,
    pub stores: Vec<(Access, usize)>,
}

/// The loop that reductions and scans run along.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    pub axis: usize,
    /// Whether vectors should lie along it. Otherwise each lane takes a line of its own.
    pub is_vectorised: bool,
}

/// A body for each point of a shape, whose variables are `Var::Axis`.
#[derive(Clone, Debug)]
pub(crate) struct Loops {
    pub shape: Vec<usize>,
    pub line: Option<Line>,
    pub body: Body,
}

/// Batched matrix products that share their left operand.
#[derive(Clone, Debug)]
pub(crate) struct Matmul {
    pub batch: usize,
    pub rows: usize,
    pub depth: usize,
    pub register: DType,
    pub factors: Factors,
    /// In `Var::Batch`, `Var::Row` and `Var::Depth`.
    pub left: Access,
    pub parts: Vec<Part>,
}

/// One product of a [`Matmul`].
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub columns: usize,
    /// In `Var::Batch`, `Var::Depth` and `Var::Column`.
    pub right: Access,
    /// In `Var::Batch`, `Var::Row` and `Var::Column`.
    pub epilogue: Body,
}

/// Attention for each of a batch of heads. Every access is also in `Var::Batch`.
#[derive(Clone, Debug)]
pub(crate) struct Attention {
    pub batch: usize,
    pub queries: usize,
    pub keys: usize,
    /// That of queries and keys, and that of values.
    pub widths: [usize; 2],
    pub register: DType,
    pub logits: Logits,
    /// In `Var::Row` and `Var::Depth`.
    pub query: Access,
    /// In `Var::Column` and `Var::Depth`, as `value` is.
    pub key: Access,
    pub value: Access,
    /// In `Var::Row` and `Var::Column`.
    pub mask: Option<Access>,
    /// In `Var::Row` and `Var::Depth`.
    pub epilogue: Body,
}

#[derive(Clone, Debug)]
pub(crate) enum Work {
    Attention(Box<Attention>),
    Loops(Loops),
    Matmul(Matmul),
}

#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    pub work: Work,
    /// The program's nodes that it computes.
    pub origins: Vec<usize>,
}

impl Access {
    /// The access under a substitution, with further guards.
    pub fn substitute(&self, replace: Substitution<'_>, guards: &[Guard]) -> Self {
        let guards =
            Guard::substitute(&self.guards, replace).into_iter().chain(guards.iter().cloned());
        Self { offset: self.offset.substitute(replace), guards: Guard::needed(guards), ..*self }
    }

    pub fn indices(&self) -> impl Iterator<Item = &Index> {
        self.guards.iter().map(|guard| &guard.index).chain([&self.offset])
    }

    pub fn uses(&self, var: Var) -> bool {
        self.indices().any(|index| index.uses(var))
    }
}

impl Instruction {
    pub fn operands(&self) -> &[usize] {
        match self {
            Self::Apply(_, operands) => operands,
            Self::Reduce(_, operand) | Self::Scan(operand) => std::slice::from_ref(operand),
            _ => &[],
        }
    }

    pub fn indices(&self) -> Vec<&Index> {
        match self {
            Self::Load(access) => access.indices().collect(),
            Self::Position(index) => vec![index],
            Self::Inside(guards) => guards.iter().map(|guard| &guard.index).collect(),
            _ => vec![],
        }
    }
}

impl Body {
    /// The body under a substitution. Each access that `is_bounded` picks gets `guards` too.
    pub fn substitute(
        &self,
        replace: Substitution<'_>,
        guards: &[Guard],
        is_bounded: impl Fn(&Access) -> bool,
    ) -> Self {
        let access = |access: &Access| {
            access.substitute(replace, if is_bounded(access) { guards } else { &[] })
        };
        let value = |value: &Value| {
            let instruction = match &value.instruction {
                Instruction::Load(from) => Instruction::Load(access(from)),
                Instruction::Position(index) => Instruction::Position(index.substitute(replace)),
                Instruction::Inside(guards) => {
                    Instruction::Inside(Guard::substitute(guards, replace))
                }
                other => other.clone(),
            };
            Value { instruction, register: value.register }
        };
        Self {
            values: self.values.iter().map(value).collect(),
            stores: self.stores.iter().map(|(to, value)| (access(to), *value)).collect(),
        }
    }

    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.values.iter().filter_map(|value| match &value.instruction {
            Instruction::Load(access) => Some(access),
            _ => None,
        })
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.loads().chain(self.stores.iter().map(|(access, _)| access))
    }

    pub fn indices(&self) -> impl Iterator<Item = &Index> {
        let stored = self.stores.iter().flat_map(|(access, _)| access.indices());
        self.values.iter().flat_map(|value| value.instruction.indices()).chain(stored)
    }
}

impl Kernel {
    pub fn bodies(&self) -> Vec<&Body> {
        match &self.work {
            Work::Loops(loops) => vec![&loops.body],
            Work::Attention(attention) => vec![&attention.epilogue],
            Work::Matmul(matmul) => matmul.parts.iter().map(|part| &part.epilogue).collect(),
        }
    }

    pub fn bodies_mut(&mut self) -> Vec<&mut Body> {
        match &mut self.work {
            Work::Loops(loops) => vec![&mut loops.body],
            Work::Attention(attention) => vec![&mut attention.epilogue],
            Work::Matmul(matmul) => {
                matmul.parts.iter_mut().map(|part| &mut part.epilogue).collect()
            }
        }
    }

    pub fn loads(&self) -> Vec<&Access> {
        let mut loads = match &self.work {
            Work::Loops(_) => vec![],
            Work::Attention(own) => {
                [&own.query, &own.key, &own.value].into_iter().chain(&own.mask).collect()
            }
            Work::Matmul(matmul) => [&matmul.left]
                .into_iter()
                .chain(matmul.parts.iter().map(|part| &part.right))
                .collect(),
        };
        loads.extend(self.bodies().into_iter().flat_map(Body::loads));
        loads
    }

    pub fn stores(&self) -> Vec<&Access> {
        self.bodies().into_iter().flat_map(|body| &body.stores).map(|(access, _)| access).collect()
    }

    /// The buffers that it reads, each once and with its dtype.
    pub fn reads(&self) -> Vec<(Buffer, DType)> {
        let loads = self.loads();
        let mut reads: Vec<_> = loads.iter().map(|access| (access.buffer, access.dtype)).collect();
        let in_bodies = self.bodies().into_iter().flat_map(Body::indices);
        for index in loads.iter().flat_map(|access| access.indices()).chain(in_bodies) {
            index.visit(&mut |atom| {
                if let Atom::Lookup { source, .. } = *atom {
                    reads.push((Buffer::Value(source), DType::I64));
                }
            });
        }
        distinct(reads)
    }

    /// The buffers that it writes, each once and with its dtype.
    pub fn writes(&self) -> Vec<(Buffer, DType)> {
        distinct(self.stores().iter().map(|access| (access.buffer, access.dtype)).collect())
    }

    /// Whether any value is an `f64`.
    pub fn is_wide(&self) -> bool {
        let mut values = self.bodies().into_iter().flat_map(|body| &body.values);
        values.any(|value| value.register == DType::F64)
    }
}

/// The first of each, in order.
fn distinct(buffers: Vec<(Buffer, DType)>) -> Vec<(Buffer, DType)> {
    let mut seen = std::collections::HashSet::new();
    buffers.into_iter().filter(|(buffer, _)| seen.insert(*buffer)).collect()
}
