//! Fills a shader's buffers before a run, and checks them for out-of-bounds accesses after it.
//!
//! Each buffer's data is followed by a *guard*, a region filled with a known bit pattern. The
//! `guards` module redirects out-of-bounds indices into it.

use crate::reflect::ShaderVariable;
use crate::shader::{Binding, InitialContents};
use tensor_parity::{DType, Error, HostTensor, Inputs, adapter};
use wgpu::naga::{Scalar, ScalarKind};

/// The minimum size of the guard region after a buffer's data, which catches out-of-bounds
/// accesses. The shader is rewritten to send computed indices there, but a constant index is caught
/// only if it lands within the region.
const GUARD_BYTES: usize = 4096;
/// The bits that fill the guard region after an output or scratch buffer, to detect out-of-bounds
/// writes. They are a huge number in every float type. A NaN would not do, since an out-of-bounds
/// `+=` would leave its bits unchanged.
const WRITTEN_GUARD: u16 = 0xfb5a;
/// The bits that fill the guard region after a read-only buffer, so that an out-of-bounds read
/// shows in the output. They are a quiet NaN in every float type, even with a tag below [`TAGS`]
/// added, which tells the buffers apart.
const READ_GUARD: u16 = 0x7ff8;
const TAGS: usize = 7;

pub(crate) struct BoundBuffer<'a> {
    pub given: &'a Binding,
    /// The initial data, in the dtype that the shader sees.
    start: HostTensor,
    /// The data's dtype in the graph.
    dtype: DType,
    guard: [u8; 2],
    guard_bytes: usize,
    /// The most bytes of data that any shader variable bound to the buffer may use. The guard
    /// region, which catches out-of-bounds accesses, starts there.
    used: usize,
    pub is_written: bool,
}

impl Binding {
    /// True if the two bindings refer to the same buffer.
    pub fn is_same_buffer(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Input(a), Self::Input(b))
            | (Self::Scratch { name: a, .. }, Self::Scratch { name: b, .. }) => a == b,
            (Self::Output { position: a, .. }, Self::Output { position: b, .. }) => a == b,
            _ => std::ptr::eq(self, other),
        }
    }

    pub fn label(&self) -> String {
        match self {
            Self::Input(name) => format!("input `{name}`"),
            Self::Output { position, .. } => format!("output {position}"),
            Self::Scratch { name, .. } => format!("scratch `{name}`"),
            Self::Bytes(_) => "a table of bytes".into(),
            Self::Uniform(_) => "a uniform".into(),
        }
    }

    fn is_read_only(&self) -> bool {
        !matches!(self, Self::Output { .. } | Self::Scratch { .. })
    }

    /// The data that the buffer starts with, in the graph's dtype.
    fn tensor(&self, inputs: &Inputs) -> Result<HostTensor, Error> {
        let (unwritten, start) = match self {
            Self::Bytes(bytes) | Self::Uniform(bytes) => {
                return Ok(HostTensor::from_vec(bytes.clone(), [bytes.len()]));
            }
            Self::Input(name) => {
                let x = adapter::stored_input(inputs, name)?;
                let axes = x.shape().iter().zip(x.strides());
                let reach = axes.map(|(size, stride)| size.saturating_sub(1) * stride);
                let len = if x.is_empty() { 0 } else { reach.sum::<usize>() + 1 };
                return Ok(adapter::dense(&adapter::as_strided(x, &[len], &[1], x.offset())));
            }
            Self::Output { position, start: InitialContents::Input(name) } => {
                return Ok(adapter::dense(&adapter::output_buffer(inputs, *position, Some(name))?));
            }
            Self::Output { position, start } => {
                (adapter::output_buffer(inputs, *position, None)?, start)
            }
            Self::Scratch { len, dtype, start, .. } => (adapter::unwritten(&[*len], *dtype), start),
        };
        if *start != InitialContents::Zeros {
            return Ok(unwritten);
        }
        let zeros = vec![0; adapter::storage_bytes(&unwritten).len()];
        Ok(adapter::from_bytes(&zeros, unwritten.shape(), unwritten.dtype()))
    }
}

/// The dtype in which a shader variable sees a tensor of `dtype`. Masks and `i64` become 32-bit
/// words.
fn seen_as(dtype: DType, variable: &ShaderVariable) -> DType {
    match (dtype, variable.scalar) {
        (DType::Bool | DType::I64, Some(Scalar::U32)) => DType::U32,
        (DType::Bool | DType::I64, Some(Scalar::I32)) => DType::I32,
        _ => dtype,
    }
}

impl<'a> BoundBuffer<'a> {
    /// Creates the buffer for `given`, in the dtype of `variable`, the first shader variable that
    /// is bound to it. `number` is the buffer's index. It sets the NaN payload that follows
    /// read-only data, so that an out-of-bounds read can be traced to its buffer.
    pub fn new(
        number: usize,
        given: &'a Binding,
        variable: &ShaderVariable,
        inputs: &Inputs,
    ) -> Result<Self, Error> {
        let tensor = given.tensor(inputs)?;
        let (dtype, seen) = (tensor.dtype(), seen_as(tensor.dtype(), variable));
        let start = match given {
            _ if seen == dtype => tensor,
            Binding::Output { start: InitialContents::Marker, .. }
            | Binding::Scratch { start: InitialContents::Marker, .. } => {
                adapter::unwritten(tensor.shape(), seen)
            }
            _ => {
                let words = tensor.to_dtype(seen);
                let mut pairs = tensor.to_f64_vec().into_iter().zip(words.to_f64_vec());
                if let Some((lost, _)) = pairs.find(|(a, b)| a != b) {
                    let (label, name) = (given.label(), &variable.name);
                    bail!("{label} holds {lost}, which does not fit the {seen} of `{name}`");
                }
                words
            }
        };
        let guard =
            if given.is_read_only() { READ_GUARD + (number % TAGS) as u16 } else { WRITTEN_GUARD };
        let (guard, guard_bytes) = (guard.to_ne_bytes(), GUARD_BYTES);
        Ok(Self { given, start, dtype, guard, guard_bytes, used: 0, is_written: false })
    }

    /// Binds a variable to this buffer. Fails if the variable's kind, type or size does not fit.
    pub fn bind(&mut self, given: &Binding, variable: &ShaderVariable) -> Result<(), Error> {
        let ShaderVariable { name, binding, fixed, .. } = variable;
        let label = given.label();
        let about = format!("binding {binding} is given {label}, but `{name}`");
        let is_uniform = matches!(given, Binding::Uniform(_));
        if is_uniform != (variable.kind == wgpu::BufferBindingType::Uniform) {
            bail!("{about} is {}", if is_uniform { "a storage buffer" } else { "a uniform" });
        }
        let is_tensor = !matches!(given, Binding::Bytes(_) | Binding::Uniform(_));
        let (dtype, seen) = (self.dtype, self.start.dtype());
        if let Some(Scalar { kind, width }) = variable.scalar.filter(|_| is_tensor) {
            let is_same_float = [DType::F16, DType::F32, DType::F64].contains(&dtype)
                && dtype.size() == usize::from(width);
            if kind == ScalarKind::Float && !is_same_float {
                bail!("{about} holds f{} and not {dtype}", 8 * width);
            }
        }
        if seen_as(dtype, variable) != seen {
            bail!("{about} does not hold {seen}, the type that an earlier dispatch uses for it");
        }
        if self.data_bytes(variable) < *fixed {
            let bytes = adapter::storage_bytes(&self.start).len();
            bail!("{about} takes {fixed} bytes, and the buffer has only {bytes}");
        }
        if let (Binding::Scratch { len, dtype: other, .. }, first) = (given, self.start.len())
            && (*len, *other) != (first, dtype)
        {
            bail!(
                "{label} has {first} elements of {dtype} in one place, and {len} of {other} in another"
            );
        }
        // An out-of-bounds index is redirected to the first whole element after the data, which may
        // skip a partial one. So the guard region needs room for two elements.
        self.guard_bytes =
            self.guard_bytes.max(2 * variable.stride.unwrap_or(0).next_multiple_of(4));
        self.used = self.used.max(self.data_bytes(variable));
        self.is_written |= variable.is_written;
        Ok(())
    }

    /// The number of this buffer's bytes that a shader variable may use. Packed elements are padded
    /// to a whole word.
    pub fn data_bytes(&self, variable: &ShaderVariable) -> usize {
        let word = variable.scalar.map_or(4, |scalar| usize::from(scalar.width).min(4));
        let bytes = adapter::storage_bytes(&self.start).len();
        if matches!(self.given, Binding::Uniform(_)) { bytes } else { bytes.next_multiple_of(word) }
    }

    /// The bytes to upload: the padded data, and then the guard region, whose known pattern reveals
    /// out-of-bounds accesses.
    pub fn contents(&self) -> Vec<u8> {
        let mut bytes = adapter::storage_bytes(&self.start).to_vec();
        bytes.resize(self.used, 0);
        let len = self.used.next_multiple_of(4) + self.guard_bytes;
        bytes.extend(self.guard.iter().cycle().take(len - self.used));
        bytes
    }

    /// The tensor that the buffer holds, given its bytes `after` a run. Fails if the shader wrote
    /// past the end of the data or changed a read-only buffer.
    pub fn result(&self, after: &[u8]) -> Result<HostTensor, Error> {
        let (before, label, len) = (self.contents(), self.given.label(), self.start.len());
        if before[self.used..] != after[self.used..] {
            let message = format!("the shader wrote outside {label}, which has {len} elements");
            return Err(Error::memory_fault(message));
        }
        if self.given.is_read_only() && before != after {
            return Err(Error::memory_fault(format!("the shader changed {label}")));
        }
        let data = &after[..adapter::storage_bytes(&self.start).len()];
        let seen = adapter::from_bytes(data, self.start.shape(), self.start.dtype());
        if self.dtype == DType::Bool
            && seen.dtype() != DType::Bool
            && let Some(at) = seen.to_f64_vec().iter().position(|bit| ![0.0, 1.0].contains(bit))
        {
            bail!(
                "element {at} of {label} is a mask's, but is neither 0 nor 1: it may never have been written"
            );
        }
        Ok(seen.to_dtype(self.dtype))
    }

    /// The first element of `output` that is the very NaN which follows this buffer's data, and so
    /// reveals an out-of-bounds read. Many GPUs preserve a NaN's bits through arithmetic.
    pub fn guard_in(&self, output: &HostTensor) -> Option<usize> {
        // A 16-bit float has too few bits to tell the NaN after a read-only buffer from another
        // NaN.
        if !self.given.is_read_only() || ![DType::F32, DType::F64].contains(&output.dtype()) {
            return None;
        }
        let guard = self.guard.repeat(output.dtype().size() / 2);
        adapter::storage_bytes(output).chunks(guard.len()).position(|element| element == guard)
    }
}
