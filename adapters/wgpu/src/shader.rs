//! The builder with which a user describes a shader's dispatches and bindings.

use bytemuck::NoUninit;
use std::fmt::Display;
use tensor_parity::{DType, Error, HostTensor, Inputs};

/// One or more dispatches of WGSL compute shaders.
///
/// Each method that supplies a buffer binds it in group 0, at bindings 0, 1 and so on in the order
/// of the calls.
///
/// A buffer of `u32` or `i32` can hold any tensor. A mask or an `i64` tensor then has one word for
/// each element, and anything else, such as `bf16` or quantised blocks, is packed. A buffer of
/// floats must have the tensor's own type.
#[derive(Clone, Debug)]
#[must_use]
pub struct Shader {
    earlier: Vec<Dispatch>,
    /// The dispatch that the builder methods change.
    last: Dispatch,
}

#[derive(Clone, Debug)]
pub(crate) struct Dispatch {
    pub source: String,
    pub entry: String,
    pub workgroups: Result<[u32; 3], Error>,
    pub overrides: Vec<(String, f64)>,
    pub bindings: Vec<Binding>,
}

/// What the user supplies for one binding of a shader.
#[derive(Clone, Debug)]
pub(crate) enum Binding {
    Input(String),
    Output { position: usize, start: InitialContents },
    Scratch { name: String, len: usize, dtype: DType, start: InitialContents },
    Bytes(Vec<u8>),
    Uniform(Vec<u8>),
}

/// What an output or scratch buffer holds before the first dispatch.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum InitialContents {
    /// The marker: a special value, a NaN in float types, which exposes an element that is never
    /// written.
    Marker,
    Zeros,
    Input(String),
}

impl Shader {
    /// A dispatch of the `@compute` function `entry` in `source`. It has one workgroup by default.
    pub fn new(source: impl AsRef<str>, entry: &str) -> Self {
        // Some editors start a file with a byte order mark, which WGSL does not allow.
        let source = source.as_ref().trim_start_matches('\u{feff}').to_owned();
        let (entry, workgroups) = (entry.to_owned(), Ok([1; 3]));
        let last = Dispatch { source, entry, workgroups, overrides: vec![], bindings: vec![] };
        Self { earlier: vec![], last }
    }

    /// Sets the number of workgroups along each axis, in any integer type.
    pub fn workgroups<T: TryInto<u32> + Copy + Display>(mut self, [x, y, z]: [T; 3]) -> Self {
        let count = |count: T| {
            count.try_into().map_err(|_| Error::new(format!("there cannot be {count} workgroups")))
        };
        self.last.workgroups = count(x).and_then(|x| Ok([x, count(y)?, count(z)?]));
        self
    }

    /// Sets the `override` constant that has this name or `@id`.
    pub fn constant(mut self, name: &str, value: impl Into<f64>) -> Self {
        self.last.overrides.push((name.to_owned(), value.into()));
        self
    }

    /// Binds an input, starting at its first element and with the strides of `inputs[name]`. For a
    /// quantised input, this binds the packed blocks. The shader must not change the buffer.
    pub fn input(self, name: &str) -> Self {
        self.bind(Binding::Input(name.to_owned()))
    }

    /// Binds the graph's output at this position. It is first filled with a marker value, so that
    /// an element which is never written is reported.
    pub fn output(self, position: usize) -> Self {
        self.bind(Binding::Output { position, start: InitialContents::Marker })
    }

    /// Like [`output`](Self::output), but starts as zeros, for a shader that accumulates into it.
    pub fn zeroed_output(self, position: usize) -> Self {
        self.bind(Binding::Output { position, start: InitialContents::Zeros })
    }

    /// Binds one buffer that starts as the input `name`, in row-major order, and ends as the output
    /// at `position`.
    pub fn in_place(self, name: &str, position: usize) -> Self {
        self.bind(Binding::Output { position, start: InitialContents::Input(name.to_owned()) })
    }

    /// Binds a scratch buffer of `len` elements, filled with the marker value for unwritten memory
    /// (a NaN in float types). Dispatches that use the same name share the buffer.
    pub fn scratch(self, name: &str, len: usize, dtype: DType) -> Self {
        let start = InitialContents::Marker;
        self.bind(Binding::Scratch { name: name.to_owned(), len, dtype, start })
    }

    /// Like [`scratch`](Self::scratch), but starts as zeros.
    pub fn zeroed_scratch(self, name: &str, len: usize, dtype: DType) -> Self {
        let start = InitialContents::Zeros;
        self.bind(Binding::Scratch { name: name.to_owned(), len, dtype, start })
    }

    /// Binds raw bytes, such as a table of strides, as a storage buffer. The shader must not change
    /// them.
    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        self.bind(Binding::Bytes(bytes.as_ref().to_vec()))
    }

    /// Binds a `var<uniform>`: a number, an array, or a `#[repr(C)]` struct with the same layout as
    /// the WGSL struct.
    pub fn uniform<T: NoUninit>(self, value: &T) -> Self {
        self.bind(Binding::Uniform(bytemuck::bytes_of(value).to_vec()))
    }

    /// Appends the dispatches of `next`, which have bindings of their own. All dispatches share
    /// their inputs, outputs and scratch buffers.
    pub fn then(mut self, next: Self) -> Self {
        self.earlier.extend([self.last].into_iter().chain(next.earlier));
        Self { earlier: self.earlier, last: next.last }
    }

    /// Runs the dispatches and returns the graph's outputs. If this is called on the thread that
    /// runs the test's kernel function, their error budget is based on the accuracy that WGSL
    /// guarantees, and the report names the wgpu adapter.
    ///
    /// # Errors
    /// If there is no adapter, a shader does not compile or needs a feature that the adapter lacks,
    /// a binding does not fit, a buffer is misused, or the work takes longer than `PARITY_TIMEOUT`.
    pub fn run(&self, inputs: &Inputs) -> Result<Vec<HostTensor>, Error> {
        crate::run::run(&Vec::from_iter(self.earlier.iter().chain([&self.last])), inputs)
    }

    fn bind(mut self, given: Binding) -> Self {
        self.last.bindings.push(given);
        self
    }
}
