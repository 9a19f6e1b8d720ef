//! A description of CUDA work: sources, buffers and launches. A GPU and the emulator take the same
//! description.

use super::Source;
use crate::tensor::{marker, raw, shape};
use crate::{DType, HostTensor, Result, ensure};

/// A sequence of kernel launches that share buffers.
#[derive(Clone, Debug)]
pub struct Job {
    /// The code that the launches run.
    pub sources: Vec<Source>,
    /// True if this crate's compiler generated the source. Such source writes its FMAs explicitly
    /// and includes no header, and NVRTC builds it.
    pub is_generated: bool,
    /// The device memory that the launches use.
    pub buffers: Vec<Buffer>,
    /// The launches, in the order in which they run.
    pub launches: Vec<Launch>,
    /// The positions in `buffers` of the results.
    pub results: Vec<usize>,
}

/// A block of device memory.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The buffer's name in error messages.
    pub name: String,
    /// The element type. It determines the marker value that fills unwritten memory, and the
    /// indices in error messages.
    pub dtype: DType,
    /// The size in bytes.
    pub bytes: usize,
    /// What the buffer is for.
    pub role: Role,
    /// True if the buffer starts as zeros instead of the marker value for unwritten memory.
    pub is_zeroed: bool,
}

/// What a buffer is for, which determines its initial contents and whether it is writable.
#[derive(Clone, Debug)]
pub enum Role {
    /// A read-only copy of this tensor's storage.
    Input(HostTensor),
    /// A result with this shape.
    Output(Vec<usize>),
    /// A result that starts as this dense tensor, and has the same shape.
    InPlace(HostTensor),
    /// A read-only copy of these bytes.
    Bytes(Vec<u8>),
    /// Working memory that is not read back.
    Scratch,
}

/// One launch of a kernel.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The position of the kernel's source in [`Job::sources`].
    pub source: usize,
    /// The C++ name of the kernel or the host function, perhaps with template arguments or parameter
    /// types.
    pub kernel: String,
    /// The number of blocks.
    pub grid: [usize; 3],
    /// The number of threads in a block.
    pub block: [usize; 3],
    /// The size of dynamic shared memory in bytes.
    pub shared_bytes: usize,
    /// The kernel's arguments.
    pub arguments: Vec<Argument>,
}

/// An argument of a launch.
#[derive(Clone, Debug)]
pub enum Argument {
    /// A pointer to the first element of the buffer at this position in [`Job::buffers`].
    Buffer(usize),
    /// An integer, as its bytes.
    Integer(Vec<u8>),
    /// A float, as its bytes.
    Float(Vec<u8>),
    /// A struct or an array that is passed by value, as its bytes.
    Value(Vec<u8>),
    /// A null pointer.
    Null,
}

impl Argument {
    /// The bytes that the kernel receives. `address` gives the address of each buffer.
    pub fn bytes(&self, address: impl Fn(usize) -> u64) -> Vec<u8> {
        match self {
            Self::Buffer(buffer) => address(*buffer).to_ne_bytes().into(),
            Self::Null => 0u64.to_ne_bytes().into(),
            Self::Integer(bytes) | Self::Float(bytes) | Self::Value(bytes) => bytes.clone(),
        }
    }
}

impl Buffer {
    fn new(name: String, dtype: DType, bytes: usize, role: Role) -> Self {
        Self { name, dtype, bytes, role, is_zeroed: false }
    }

    /// A read-only buffer with all of a tensor's storage, including any gaps between elements.
    pub fn input(name: String, tensor: &HostTensor) -> Self {
        Self::new(name, tensor.dtype(), raw::bytes(tensor).len(), Role::Input(tensor.clone()))
    }

    /// A buffer for a result.
    pub fn output(name: String, shape: &[usize], dtype: DType) -> Self {
        Self::new(name, dtype, shape::count(shape) * dtype.size(), Role::Output(shape.to_vec()))
    }

    /// A buffer of `len` elements for passing values between launches.
    pub fn scratch(name: String, len: usize, dtype: DType) -> Self {
        Self::new(name, dtype, len * dtype.size(), Role::Scratch)
    }

    /// A read-only buffer of raw bytes. Its dtype is `bool`, so that error messages count bytes.
    pub fn raw(name: String, bytes: Vec<u8>) -> Self {
        Self::new(name, DType::Bool, bytes.len(), Role::Bytes(bytes))
    }

    /// True if a kernel may write to the buffer.
    pub fn is_writable(&self) -> bool {
        !matches!(self.role, Role::Input(_) | Role::Bytes(_))
    }

    /// The buffer's contents before the first launch.
    pub fn initial(&self) -> Vec<u8> {
        match &self.role {
            Role::Input(tensor) | Role::InPlace(tensor) => raw::bytes(tensor).to_vec(),
            Role::Bytes(bytes) => bytes.clone(),
            _ if self.is_zeroed => vec![0; self.bytes],
            _ => self.unwritten(self.bytes),
        }
    }

    /// `bytes` bytes of the marker, the value that stands for unwritten memory in the buffer's
    /// dtype.
    pub fn unwritten(&self, bytes: usize) -> Vec<u8> {
        marker::bytes(self.dtype, bytes / self.dtype.size())
    }

    /// The offset in bytes from the start of the buffer to the pointer that a kernel receives.
    pub fn start(&self) -> usize {
        if let Role::Input(tensor) = &self.role { tensor.offset() * self.dtype.size() } else { 0 }
    }

    /// Converts the buffer's contents after the last launch to a tensor.
    pub fn result(&self, bytes: &[u8]) -> Result<HostTensor> {
        let shape = match &self.role {
            Role::Output(shape) => shape,
            Role::InPlace(tensor) => tensor.shape(),
            Role::Input(tensor) => return Ok(tensor.clone()),
            Role::Scratch | Role::Bytes(_) => unreachable!("{} is no result", self.name),
        };
        marker::check_masks(bytes, self.dtype, &self.name)?;
        Ok(raw::from_bytes(bytes, shape, self.dtype))
    }
}

impl Job {
    /// The text of one source, if this crate's compiler has generated it.
    pub fn generated_text(&self, source: usize) -> Option<&str> {
        self.sources[source].text().filter(|_| self.is_generated).map(|(text, _)| text)
    }

    /// The names of the kernels that are launched from one source, sorted and without duplicates.
    pub fn kernels(&self, source: usize) -> Vec<&str> {
        let launches = self.launches.iter().filter(|launch| launch.source == source);
        let mut names: Vec<&str> = launches.map(|launch| &*launch.kernel).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Rejects launches that exceed the limits of every current GPU. Also rejects a kernel name
    /// with other C++ code in it, since names are pasted into the source.
    pub fn check(&self) -> Result<()> {
        const MAX_GRID: [usize; 3] = [(1 << 31) - 1, 65535, 65535];
        const MAX_BLOCK: [usize; 3] = [1024, 1024, 64];
        const MAX_SHARED_BYTES: usize = 227 << 10;
        for Launch { kernel, grid, block, shared_bytes, .. } in &self.launches {
            let is_name = |c: char| c.is_ascii_alphanumeric() || "_$:<>,- ".contains(c);
            let (name, arguments) = kernel.split_once(['<', '(']).unwrap_or((kernel, ""));
            ensure!(
                !name.is_empty()
                    && name.chars().all(is_name)
                    && arguments.chars().all(|c| is_name(c) || "()*&+.".contains(c)),
                "{kernel:?} is not the name of a kernel"
            );
            for (what, sizes, limits) in [("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)] {
                ensure!(
                    sizes.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size)),
                    "a device refuses to launch `{kernel}` with a {what} of {sizes:?}: each size must be from 1 to {limits:?}"
                );
            }
            let threads = shape::count(block);
            ensure!(
                threads <= 1024,
                "a device refuses to launch `{kernel}` with {threads} threads in a block: the limit is 1024"
            );
            ensure!(
                *shared_bytes <= MAX_SHARED_BYTES,
                "a device refuses to launch `{kernel}` with {shared_bytes} bytes of shared memory: \
                 the limit is {MAX_SHARED_BYTES}"
            );
        }
        Ok(())
    }
}
