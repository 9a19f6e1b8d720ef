//! What a user says of a shader and its bindings.

use bytemuck::NoUninit;
use std::fmt::Display;
use tensor_parity::{DType, Error, HostTensor, Inputs};

/// One or more dispatches of WGSL compute shaders.
///
/// The methods that give a buffer bind it in group 0, at bindings 0, 1 and so on in the order of the calls.
///
/// A buffer of `u32` or `i32` can hold any tensor. A mask or an `i64` then has a word for each element, and all else,
/// such as `bf16` or quantised blocks, is packed. A buffer of floats must have the tensor's own type.
#[derive(Clone, Debug)]
#[must_use]
pub struct Shader {
    earlier: Vec<Dispatch>,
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

/// What is bound.
#[derive(Clone, Debug)]
pub(crate) enum Binding {
    Input(String),
    Output { position: usize, start: InitialContents },
    Scratch { name: String, len: usize, dtype: DType, start: InitialContents },
    Bytes(Vec<u8>),
    Uniform(Vec<u8>),
}

/// What a buffer that is written holds at first.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum InitialContents {
    Marker,
    Zeros,
    Input(String),
}

impl Shader {
    /// A dispatch of the `@compute` function `entry` in `source`, with one workgroup until told otherwise.
    pub fn new(source: impl AsRef<str>, entry: &str) -> Self {
        // Some editors start a file with this mark, which WGSL does not allow.
        let source = source.as_ref().trim_start_matches('\u{feff}').to_owned();
        let last = Dispatch {
            source,
            entry: entry.to_owned(),
            workgroups: Ok([1; 3]),
            overrides: vec![],
            bindings: vec![],
        };
        Self { earlier: vec![], last }
    }

    /// The number of workgroups along each axis, in any type of integer.
    pub fn workgroups<T: TryInto<u32> + Copy + Display>(mut self, [x, y, z]: [T; 3]) -> Self {
        let count = |count: T| {
            count.try_into().map_err(|_| Error::new(format!("there cannot be {count} workgroups")))
        };
        self.last.workgroups = count(x).and_then(|x| Ok([x, count(y)?, count(z)?]));
        self
    }

    /// Gives a value to the `override` of this name, or with this `@id`.
    pub fn constant(mut self, name: &str, value: impl Into<f64>) -> Self {
        self.last.overrides.push((name.to_owned(), value.into()));
        self
    }

    /// Binds an input from its first element on, with the strides of `inputs[name]`. The shader must not change it.
    /// Of a quantised input it gets the blocks.
    pub fn input(self, name: &str) -> Self {
        self.bind(Binding::Input(name.to_owned()))
    }

    /// Binds the graph's output at this position. It starts out as a marker, so that an element which is never
    /// written is reported.
    pub fn output(self, position: usize) -> Self {
        self.bind(Binding::Output { position, start: InitialContents::Marker })
    }

    /// As [`output`](Self::output), for a shader that adds into it: it starts out as zeros.
    pub fn zeroed_output(self, position: usize) -> Self {
        self.bind(Binding::Output { position, start: InitialContents::Zeros })
    }

    /// Binds one buffer that starts as the input of this name, in row-major order, and ends as the output at this
    /// position.
    pub fn in_place(self, name: &str, position: usize) -> Self {
        self.bind(Binding::Output { position, start: InitialContents::Input(name.to_owned()) })
    }

    /// Binds `len` elements that start out as the marker. Dispatches that use the same name share them.
    pub fn scratch(self, name: &str, len: usize, dtype: DType) -> Self {
        self.bind(Binding::Scratch {
            name: name.to_owned(),
            len,
            dtype,
            start: InitialContents::Marker,
        })
    }

    /// As [`scratch`](Self::scratch), starting out as zeros.
    pub fn zeroed_scratch(self, name: &str, len: usize, dtype: DType) -> Self {
        self.bind(Binding::Scratch {
            name: name.to_owned(),
            len,
            dtype,
            start: InitialContents::Zeros,
        })
    }

    /// Binds these bytes as a storage buffer, such as a table of strides. The shader must not change them.
    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        self.bind(Binding::Bytes(bytes.as_ref().to_vec()))
    }

    /// Binds a `var<uniform>`: a number, an array, or a `#[repr(C)]` struct that is laid out as WGSL's is.
    pub fn uniform<T: NoUninit>(self, value: &T) -> Self {
        self.bind(Binding::Uniform(bytemuck::bytes_of(value).to_vec()))
    }

    /// This dispatch, and then another with bindings of its own. They share inputs, outputs and scratch buffers.
    pub fn then(mut self, next: Self) -> Self {
        self.earlier.extend([self.last].into_iter().chain(next.earlier));
        Self { earlier: self.earlier, last: next.last }
    }

    /// Runs the dispatches, and gives the graph's outputs. A test then judges them by WGSL's bounds, and names the
    /// adapter, if this is called on the kernel's own thread.
    ///
    /// # Errors
    /// If there is no adapter, a shader does not compile or needs a feature that the adapter lacks, a binding does not
    /// fit, a buffer is misused, or the work takes longer than `PARITY_TIMEOUT`.
    pub fn run(&self, inputs: &Inputs) -> Result<Vec<HostTensor>, Error> {
        crate::run::run(&Vec::from_iter(self.earlier.iter().chain([&self.last])), inputs)
    }

    fn bind(mut self, given: Binding) -> Self {
        self.last.bindings.push(given);
        self
    }
}
