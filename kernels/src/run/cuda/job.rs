//! What to run: source, buffers and launches. A device and the emulator take the same job.

use super::Source;
use crate::tensor::{marker, raw, shape};
use crate::{DType, HostTensor, Result, ensure};

/// Launches of kernels over shared buffers, in order.
#[derive(Clone, Debug)]
pub struct Job {
    /// CUDA C++ source files.
    pub sources: Vec<Source>,
    /// Whether the source is ours. It then spells out its FMAs and includes no header.
    pub is_generated: bool,
    /// The memory that the launches work in.
    pub buffers: Vec<Buffer>,
    /// The launches.
    pub launches: Vec<Launch>,
    /// The buffers to return.
    pub results: Vec<usize>,
}

/// A block of device memory.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// How messages name it.
    pub name: String,
    /// The type that messages count its elements in.
    pub dtype: DType,
    /// Its size.
    pub bytes: usize,
    /// What it is for.
    pub role: Role,
    /// Whether it starts out as zeros, and not as the marker.
    pub is_zeroed: bool,
}

/// What a buffer is for.
#[derive(Clone, Debug)]
pub enum Role {
    /// It holds this tensor's storage, and must not change.
    Input(HostTensor),
    /// It becomes a tensor of this shape.
    Output(Vec<usize>),
    /// It starts as this dense tensor, and becomes one of its shape.
    InPlace(HostTensor),
    /// It holds these bytes, and must not change.
    Bytes(Vec<u8>),
    /// Nobody looks at it afterwards.
    Scratch,
}

/// One launch of a kernel.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The position of the kernel's source.
    pub source: usize,
    /// A C++ name, perhaps with template arguments.
    pub kernel: String,
    /// The number of blocks.
    pub grid: [usize; 3],
    /// The number of threads in a block.
    pub block: [usize; 3],
    /// The size of dynamic shared memory.
    pub shared_bytes: usize,
    /// The kernel's arguments.
    pub arguments: Vec<Argument>,
}

/// An argument of a launch.
#[derive(Clone, Debug)]
pub enum Argument {
    /// A pointer to the first element of this buffer.
    Buffer(usize),
    /// An integer, as its bytes.
    Integer(Vec<u8>),
    /// A float, as its bytes.
    Float(Vec<u8>),
    /// Plain data, as its bytes.
    Value(Vec<u8>),
    /// A null pointer.
    Null,
}

impl Argument {
    /// What the kernel gets, given the address of each buffer.
    pub fn bytes(&self, address: impl Fn(usize) -> u64) -> Vec<u8> {
        match self {
            Self::Buffer(buffer) => address(*buffer).to_ne_bytes().into(),
            Self::Null => 0u64.to_ne_bytes().into(),
            Self::Integer(bytes) | Self::Float(bytes) | Self::Value(bytes) => bytes.clone(),
        }
    }
}

impl Buffer {
    /// A buffer with all of a tensor's storage.
    pub fn input(name: String, tensor: &HostTensor) -> Self {
        Self {
            name,
            dtype: tensor.dtype(),
            bytes: raw::bytes(tensor).len(),
            role: Role::Input(tensor.clone()),
            is_zeroed: false,
        }
    }

    /// A buffer for a result.
    pub fn output(name: String, shape: &[usize], dtype: DType) -> Self {
        Self {
            name,
            dtype,
            bytes: shape::count(shape) * dtype.size(),
            role: Role::Output(shape.to_vec()),
            is_zeroed: false,
        }
    }

    /// A buffer of `len` elements for passing values between launches.
    pub fn scratch(name: String, len: usize, dtype: DType) -> Self {
        Self { name, dtype, bytes: len * dtype.size(), role: Role::Scratch, is_zeroed: false }
    }

    /// A buffer of raw bytes. Messages count them one by one, as they do masks.
    pub fn raw(name: String, bytes: Vec<u8>) -> Self {
        Self {
            name,
            dtype: DType::Bool,
            bytes: bytes.len(),
            role: Role::Bytes(bytes),
            is_zeroed: false,
        }
    }

    /// Whether a kernel may change it.
    pub fn is_writable(&self) -> bool {
        !matches!(self.role, Role::Input(_) | Role::Bytes(_))
    }

    /// Its bytes before the first launch.
    pub fn initial(&self) -> Vec<u8> {
        match &self.role {
            Role::Input(tensor) | Role::InPlace(tensor) => raw::bytes(tensor).to_vec(),
            Role::Bytes(bytes) => bytes.clone(),
            _ if self.is_zeroed => vec![0; self.bytes],
            _ => self.unwritten(self.bytes),
        }
    }

    /// So many bytes of unwritten elements.
    pub fn unwritten(&self, bytes: usize) -> Vec<u8> {
        marker::bytes(self.dtype, bytes / self.dtype.size())
    }

    /// How far into it a kernel's pointer is.
    pub fn start(&self) -> usize {
        if let Role::Input(tensor) = &self.role { tensor.offset() * self.dtype.size() } else { 0 }
    }

    /// The tensor that it holds, given its bytes after the last launch.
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
    /// The kernels that are launched from one source, each once.
    pub fn kernels(&self, source: usize) -> Vec<&str> {
        let launches = self.launches.iter().filter(|launch| launch.source == source);
        let mut names: Vec<&str> = launches.map(|launch| &*launch.kernel).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Refuses what any current device would, and kernel names that are more than names.
    pub fn check(&self) -> Result<()> {
        const MAX_SHARED_BYTES: usize = 227 << 10;
        for Launch { kernel, grid, block, shared_bytes, .. } in &self.launches {
            let is_name = |c: char| c.is_ascii_alphanumeric() || "_:<>,- ".contains(c);
            let (name, arguments) = kernel.split_once(['<', '(']).unwrap_or((kernel, ""));
            ensure!(
                !name.is_empty()
                    && name.chars().all(is_name)
                    && arguments.chars().all(|c| is_name(c) || "()*&+.".contains(c)),
                "{kernel:?} is not the name of a kernel"
            );
            for (what, sizes, limits) in
                [("grid", grid, [(1 << 31) - 1, 65535, 65535]), ("block", block, [1024, 1024, 64])]
            {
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
