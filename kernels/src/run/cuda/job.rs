//! What to run: source, buffers and launches. A device and the emulator take the same job.

use crate::tensor::{marker, raw, shape};
use crate::{DType, HostTensor, Result, ensure};

/// Launches of kernels over shared buffers, in order.
#[derive(Clone, Debug)]
pub struct Job {
    /// CUDA C++ source files.
    pub sources: Vec<String>,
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

    /// Its bytes before the first launch.
    pub fn initial(&self) -> Vec<u8> {
        match &self.role {
            Role::Input(tensor) => raw::bytes(tensor).to_vec(),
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
        let Role::Output(shape) = &self.role else {
            let Role::Input(tensor) = &self.role else { unreachable!("scratch is no result") };
            return Ok(tensor.clone());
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
            ensure!(
                !kernel.is_empty() && kernel.chars().all(is_name),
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

impl Launch {
    /// Checks the arguments against the sizes of the kernel's parameters.
    pub fn check_arguments(&self, sizes: &[usize]) -> Result<()> {
        let (kernel, given) = (&self.kernel, self.arguments.len());
        ensure!(
            sizes.len() == given,
            "`{kernel}` has {} parameters, but the launch gives {given} arguments",
            sizes.len()
        );
        for (at, (argument, size)) in self.arguments.iter().zip(sizes).enumerate() {
            let given = match argument {
                Argument::Buffer(_) => size_of::<u64>(),
                Argument::Integer(bytes) | Argument::Float(bytes) => bytes.len(),
            };
            ensure!(
                given == *size,
                "parameter {at} of `{kernel}` has {size} bytes, but its argument has {given}"
            );
        }
        Ok(())
    }
}
