//! A buffer's contents before a run, and what they tell after it.

use crate::reflect::ShaderVariable;
use crate::shader::{Binding, InitialContents};
use tensor_parity::{DType, Error, HostTensor, Inputs, adapter};
use wgpu::naga::{Scalar, ScalarKind};

/// The least size of a guard. A constant index goes to it only if it is this near.
const GUARD_BYTES: usize = 4096;
/// Two bytes that make a huge number in every float type. With a NaN, a stray update in place would change no bit.
const WRITTEN_GUARD: u16 = 0xfb5a;
/// Two bytes that make a quiet NaN in every float type, also with up to `TAGS - 1` added.
const READ_GUARD: u16 = 0x7ff8;
const TAGS: usize = 7;

pub(crate) struct BoundBuffer<'a> {
    pub given: &'a Binding,
    /// The data, as the shader sees it.
    start: HostTensor,
    /// The dtype that the graph has it in.
    dtype: DType,
    guard: [u8; 2],
    guard_bytes: usize,
    pub is_written: bool,
}

impl Binding {
    /// Whether both are one buffer.
    pub fn is(&self, other: &Self) -> bool {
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

    fn is_constant(&self) -> bool {
        !matches!(self, Self::Output { .. } | Self::Scratch { .. })
    }

    fn tensor(&self, inputs: &Inputs) -> Result<HostTensor, Error> {
        let (marked, start) = match self {
            Self::Bytes(bytes) | Self::Uniform(bytes) => {
                return Ok(HostTensor::from_vec(bytes.clone(), [bytes.len()]));
            }
            Self::Input(name) => {
                let x = adapter::stored_input(inputs, name)?;
                let reach = x
                    .shape()
                    .iter()
                    .zip(x.strides())
                    .map(|(size, stride)| size.saturating_sub(1) * stride);
                let len = if x.is_empty() { 0 } else { reach.sum::<usize>() + 1 };
                return Ok(adapter::dense(&adapter::as_strided(x, &[len], &[1], x.offset())));
            }
            Self::Output { position, start: InitialContents::Input(name) } => {
                return adapter::output_buffer(inputs, *position, Some(name))
                    .map(|x| adapter::dense(&x));
            }
            Self::Output { position, start } => {
                (adapter::output_buffer(inputs, *position, None)?, start)
            }
            Self::Scratch { len, dtype, start, .. } => (adapter::unwritten(&[*len], *dtype), start),
        };
        Ok(match start {
            InitialContents::Zeros => adapter::from_bytes(
                &vec![0; adapter::storage_bytes(&marked).len()],
                marked.shape(),
                marked.dtype(),
            ),
            _ => marked,
        })
    }
}

/// The dtype in which a variable sees a tensor.
fn seen_as(dtype: DType, variable: &ShaderVariable) -> DType {
    match (dtype, variable.scalar) {
        (DType::Bool | DType::I64, Some(Scalar::U32)) => DType::U32,
        (DType::Bool | DType::I64, Some(Scalar::I32)) => DType::I32,
        _ => dtype,
    }
}

impl<'a> BoundBuffer<'a> {
    /// The buffer with this number, as the first variable that is bound to it sees it.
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
                if let Some((lost, _)) =
                    tensor.to_f64_vec().into_iter().zip(words.to_f64_vec()).find(|(a, b)| a != b)
                {
                    bail!(
                        "{} holds {lost}, which does not fit the {seen} of `{}`",
                        given.label(),
                        variable.name
                    );
                }
                words
            }
        };
        let guard =
            if given.is_constant() { READ_GUARD + (number % TAGS) as u16 } else { WRITTEN_GUARD };
        Ok(Self {
            given,
            start,
            dtype,
            guard: guard.to_ne_bytes(),
            guard_bytes: GUARD_BYTES,
            is_written: false,
        })
    }

    /// Binds a variable to it, if that fits.
    pub fn bind(&mut self, given: &Binding, variable: &ShaderVariable) -> Result<(), Error> {
        let ShaderVariable { name, binding, fixed, .. } = variable;
        let about = format!("binding {binding} is given {}, but `{name}`", given.label());
        let is_uniform = matches!(given, Binding::Uniform(_));
        if is_uniform != (variable.kind == wgpu::BufferBindingType::Uniform) {
            bail!("{about} is {}", if is_uniform { "a storage buffer" } else { "a uniform" });
        }
        let is_tensor = !matches!(given, Binding::Bytes(_) | Binding::Uniform(_));
        let dtype = self.dtype;
        if let Some(Scalar { kind, width }) = variable.scalar.filter(|_| is_tensor) {
            let is_own_float = [DType::F16, DType::F32, DType::F64].contains(&dtype)
                && dtype.size() == usize::from(width);
            if kind == ScalarKind::Float && !is_own_float {
                bail!("{about} holds f{} and not {dtype}", 8 * width);
            }
        }
        if seen_as(dtype, variable) != self.start.dtype() {
            bail!(
                "{about} does not hold the {} that an earlier dispatch has it in",
                self.start.dtype()
            );
        }
        if self.data_bytes(variable) < *fixed {
            bail!(
                "{about} takes {fixed} bytes, and that has only {}",
                adapter::storage_bytes(&self.start).len()
            );
        }
        if let (Binding::Scratch { len, dtype: own, .. }, first) = (given, self.start.len())
            && (*len, *own) != (first, dtype)
        {
            bail!(
                "{} has {first} elements of {dtype} in one place, and {len} of {own} in another",
                given.label()
            );
        }
        self.guard_bytes =
            self.guard_bytes.max(2 * variable.stride.unwrap_or(0).next_multiple_of(4));
        self.is_written |= variable.is_written;
        Ok(())
    }

    /// The bytes that a variable may use. Packed elements are filled up to a whole word.
    pub fn data_bytes(&self, variable: &ShaderVariable) -> usize {
        let word = variable.scalar.map_or(4, |scalar| usize::from(scalar.width).min(4));
        let bytes = adapter::storage_bytes(&self.start).len();
        if matches!(self.given, Binding::Uniform(_)) { bytes } else { bytes.next_multiple_of(word) }
    }

    /// Its data, of which the shader may use `used` bytes, and then its guard.
    pub fn contents(&self, used: usize) -> Vec<u8> {
        let mut bytes = adapter::storage_bytes(&self.start).to_vec();
        bytes.resize(used, 0);
        bytes.extend(
            self.guard.iter().cycle().take(used.next_multiple_of(4) - used + self.guard_bytes),
        );
        bytes
    }

    /// What it holds after a run, unless the shader has written where it must not.
    pub fn result(&self, used: usize, after: &[u8]) -> Result<HostTensor, Error> {
        let (before, label, len) = (self.contents(used), self.given.label(), self.start.len());
        if before[used..] != after[used..] {
            return Err(Error::memory_fault(format!(
                "the shader wrote outside {label}, which has {len} elements"
            )));
        }
        if self.given.is_constant() && before != after {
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

    /// The first element of an output that is this buffer's guard. Many adapters pass a NaN's bits on.
    pub fn guard_in(&self, output: &HostTensor) -> Option<usize> {
        let guard = self.guard.repeat(output.dtype().size() / 2);
        // The two bytes of a shorter float are too few to tell one NaN from another.
        let can_tell =
            self.given.is_constant() && [DType::F32, DType::F64].contains(&output.dtype());
        can_tell.then(|| {
            adapter::storage_bytes(output).chunks(guard.len()).position(|element| element == guard)
        })?
    }
}
