//! What the emulator is asked to run, and what it answers. Both the client and the machine compile
//! this file.

use crate::wire::{wire_enum, wire_struct};
use std::borrow::Cow;
use std::fmt;

/// A sequence of launches that share buffers.
#[derive(Clone, Debug)]
pub struct Job {
    /// The code that the launches run.
    pub modules: Vec<Module>,
    /// The device memory that the launches use.
    pub buffers: Vec<Buffer>,
    /// The launches, in the order in which they run.
    pub launches: Vec<Launch>,
    /// How to run them.
    pub settings: Settings,
}

/// Compiled code.
#[derive(Clone, Debug)]
pub enum Module {
    /// The text of a PTX module.
    Ptx(String),
    /// The path of a shared library from nvcc, with host functions and uncompressed PTX. It must
    /// not be linked to CUDA's runtime library, which the emulator stands in for.
    Library(String),
}

/// A block of global memory, smaller than 4 GiB.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The buffer's name in reports.
    pub name: String,
    /// The bytes that it starts with.
    pub contents: Vec<u8>,
    /// The size of an element in bytes. Reports give an address as the index of an element.
    pub element_bytes: usize,
    /// The offset in bytes of the pointer that a kernel receives.
    pub start: usize,
    /// What the buffer is for.
    pub role: Role,
}

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Changing the buffer is a fault.
    Input,
    /// The buffer's contents are a result.
    Output,
    /// A result that starts as an input.
    InPlace,
    /// Constant memory, which only the host may change.
    Constant,
    /// Working memory, whose final contents do not matter.
    Scratch,
}

impl Role {
    /// True if a kernel must not change such a buffer.
    pub fn is_read_only(self) -> bool {
        matches!(self, Self::Input | Self::Constant)
    }
}

/// A launch of a kernel, or a call of a host function that launches kernels itself.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The position of the code in [`Job::modules`].
    pub module: usize,
    /// The name of an `.entry` of the PTX. For a library, it is the name of an exported C function
    /// that takes an array of pointers to the arguments, and returns a `cudaError_t`.
    pub symbol: String,
    /// The name for reports.
    pub name: String,
    /// The number of blocks. A host function ignores it, and the next two fields.
    pub grid: [usize; 3],
    /// The number of threads in a block.
    pub block: [usize; 3],
    /// The size of dynamic shared memory in bytes.
    pub shared_bytes: usize,
    /// The arguments, in order.
    pub arguments: Vec<Argument>,
}

/// An argument of a launch.
#[derive(Clone, Debug)]
pub enum Argument {
    /// A pointer to the buffer at this position in [`Job::buffers`].
    Buffer(usize),
    /// Any other value.
    Bytes(Vec<u8>),
}

/// How a job is run.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The compute capability of the emulated card, such as 90 for `sm_90`.
    pub architecture: u32,
    /// The number of host threads that run blocks. Results do not depend on it.
    pub threads: usize,
    /// If true, blocks, warps and lanes take their turns from the last to the first.
    pub is_reversed: bool,
    /// How long one block may run before it is taken to hang. Host code gets the same limit.
    pub timeout_ms: u64,
}

impl Settings {
    /// Fails if the emulator has no card of this architecture.
    pub fn check(&self) -> Result<(), Fault> {
        const KNOWN: [u32; 5] = [75, 80, 86, 89, 90];
        let known = KNOWN.map(|number| format!("sm_{number}")).join(", ");
        let unknown =
            Fault::lacking(format!("the emulator has no sm_{}, only {known}", self.architecture));
        KNOWN.contains(&self.architecture).then_some(()).ok_or(unknown)
    }
}

/// The result of a job that had no fault.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The final contents of each buffer. They are empty for inputs and for scratch memory.
    pub buffers: Vec<Vec<u8>>,
    /// True if the kernels used atomic or volatile accesses. Only then can the results depend on
    /// the order of threads, since any other dependence is a race, which is a fault.
    pub depends_on_order: bool,
    /// The first read of an element of an in-place buffer that the kernel had already overwritten.
    /// A correct kernel may do that too.
    pub read_after_write: Option<String>,
    /// What the kernels and the host code printed.
    pub printed: String,
}

/// Why a job has no result.
#[derive(Clone, Debug)]
pub struct Fault {
    /// Whose fault it is.
    pub kind: FaultKind,
    /// A description, with the thread and the source line if there are any.
    pub message: String,
}

/// Whose fault it is that a job has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// An invalid access, a race, a deadlock or another misuse of barriers.
    Memory,
    /// Any other mistake, such as a refused launch or a failed `assert`.
    Error,
    /// The code needs something that the emulator lacks, such as an instruction.
    Lacking,
}

impl Fault {
    pub(crate) fn memory(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Memory, message: message.into() }
    }

    pub(crate) fn error(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Error, message: message.into() }
    }

    pub(crate) fn lacking(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Lacking, message: message.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

/// The bits that a kernel gets where CUDA leaves a value undefined, as in unwritten shared memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Filler {
    /// Every 16 bits of the value.
    pub pattern: u16,
    /// If set, only the instruction on this line of the PTX gets `pattern`. The others get
    /// [`Filler::NAN`].
    pub only_line: Option<u32>,
}

impl Filler {
    /// A NaN in every float type.
    pub const NAN: Self = Self { pattern: 0xffff, only_line: None };
}

/// The first time that one instruction gave an undefined value.
#[derive(Clone, Debug)]
pub(crate) struct UndefinedValue {
    /// The instruction's line in the PTX.
    pub line: u32,
    pub description: String,
}

/// What the client asks of the machine.
pub(crate) enum Question<'a> {
    /// The answer is a [`Reply`].
    Run((Cow<'a, Job>, Filler)),
    /// The answer is an [`Inspection`] of this PTX.
    Inspect(String),
}

/// For each kernel of a module, its symbol, and each reason why some of its code could not run.
pub type Inspection = Result<Vec<(String, Vec<String>)>, Fault>;

/// The outcome of a run, and the undefined values that its kernels got.
pub(crate) type Reply = Result<(Outcome, Vec<UndefinedValue>), Fault>;

wire_struct! {
    Job { modules, buffers, launches, settings }
    Buffer { name, contents, element_bytes, start, role }
    Launch { module, symbol, name, grid, block, shared_bytes, arguments }
    Settings { architecture, threads, is_reversed, timeout_ms }
    Outcome { buffers, depends_on_order, read_after_write, printed }
    Fault { kind, message }
    Filler { pattern, only_line }
    UndefinedValue { line, description }
}
wire_enum!(Question<'_> { 0 => Run(run), 1 => Inspect(text) });
wire_enum!(FaultKind { 0 => Memory, 1 => Error, 2 => Lacking });
wire_enum!(Module { 0 => Ptx(text), 1 => Library(path) });
wire_enum!(Role { 0 => Input, 1 => Output, 2 => InPlace, 3 => Scratch, 4 => Constant });
wire_enum!(Argument { 0 => Buffer(position), 1 => Bytes(bytes) });
