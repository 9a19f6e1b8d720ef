//! The inputs that a kernel is given, and the output buffers that it fills.

use super::imported::{Imported, ModelData};
use super::saved::SavedValue;
use crate::host::unwind::or_panic;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::{Add, Deref, DerefMut, Div, Index, Mul, Neg, Sub};
use std::sync::Arc;
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::tensor::fenced::{self, OutputBuffer};
use tensor_parity_kernels::tensor::quant::Quant;
use tensor_parity_kernels::tensor::{marker, raw, shape};
use tensor_parity_kernels::{DType, Element, Error, HostTensor, Result, bail, ensure};

/// The argument of a kernel: the values of the graph's inputs, and buffers for its outputs.
///
/// Look up an input by the name that the graph function gave it, as in `&inputs["x"]`. That also
/// finds values that were saved with [`Expr::save_as`](crate::Expr::save_as). Indexing with an
/// unknown name panics, with a list of the names that exist.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    names: Vec<String>,
    tensors: Vec<HostTensor>,
    origins: Vec<InputOrigin>,
    positions: BTreeMap<String, usize>,
    /// The positions of the inputs that are used as attention masks.
    masks: BTreeSet<usize>,
    saved: Vec<SavedValue>,
    scalars: BTreeMap<String, f64>,
    outputs: Vec<(Vec<usize>, DType)>,
    pub(crate) imported: Option<Imported>,
    pub(super) notes: Vec<ModelData>,
    /// For each input that imported code changes in place, the program whose output is its final value.
    pub(crate) changes: BTreeMap<usize, Arc<Program>>,
}

/// Where an input's values came from. This determines which values `stress` may substitute.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum InputOrigin {
    /// Drawn from a normal distribution, so `stress` may substitute any value.
    Unbounded,
    /// Drawn uniformly between these bounds.
    Uniform(f64, f64),
    /// Listed in `Fill::values` or `Fill::constant`.
    Listed,
    /// Drawn by `Fill::indices` or `Fill::mask`, in any dtype.
    Discrete,
    /// A tensor that the user supplied.
    Given,
    /// A weight of an imported model.
    Weight,
    /// The dequantised values of a quantised tensor, whose packed blocks are the next input.
    Unpacked { quant: Quant, is_random: bool },
    /// The packed blocks of a quantised tensor, whose dequantised values are the previous input.
    Blocks,
}

/// The name of the input that holds the blocks of the quantised input `name`.
pub(super) fn blocks_of(name: &str) -> String {
    format!("{name}.blocks")
}

impl Inputs {
    /// The input with this name, or the intermediate value that the graph saved under it with
    /// [`Expr::save_as`](crate::Expr::save_as). `None` if there is neither.
    pub fn get(&self, name: &str) -> Option<&HostTensor> {
        self.tensor(name).ok()
    }

    /// Iterates over the inputs and their names, in the order in which the graph function added
    /// them.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &HostTensor)> {
        self.names.iter().map(String::as_str).zip(&self.tensors)
    }

    /// The elements of a contiguous input. This is short for `inputs[name].as_slice()`.
    #[track_caller]
    pub fn slice<T: Element>(&self, name: &str) -> &[T] {
        self[name].as_slice()
    }

    /// The packed blocks of a [quantised](crate::Graph::quantized) input. For any other input, such
    /// as one in fp8, it returns the bytes of the elements, and panics if they are not contiguous.
    #[track_caller]
    pub fn packed(&self, name: &str) -> &[u8] {
        let tensor = self.blocks(name).unwrap_or(&self[name]);
        assert!(
            tensor.is_contiguous(),
            "input {name:?} has strides {:?}, so its bytes are not packed",
            tensor.strides()
        );
        let size = tensor.dtype().size();
        &raw::bytes(tensor)[tensor.offset() * size..][..tensor.len() * size]
    }

    /// The value that the graph function gave to [`Graph::scalar`](crate::Graph::scalar).
    #[track_caller]
    pub fn scalar(&self, name: &str) -> f64 {
        let Some(&value) = self.scalars.get(name) else {
            let names: Vec<&String> = self.scalars.keys().collect();
            panic!("the graph has no scalar {name:?}; it has {names:?}")
        };
        value
    }

    /// Allocates a buffer for the graph's output number `position`, for the kernel to fill and
    /// return. Panics if there is no such output, or if `T` is not its dtype.
    ///
    /// A float buffer starts filled with the marker, a special NaN, so the report can point out
    /// elements that the kernel never wrote.
    #[track_caller]
    pub fn output<T: Element>(&self, position: usize) -> Output<T> {
        let (shape, dtype) = or_panic(self.require_output(position));
        if *dtype != T::DTYPE {
            panic!("output {position} is {dtype}, but a buffer of {} was asked for", T::DTYPE);
        }
        let values = OutputBuffer::new(&marker::tensor(shape, *dtype), position);
        Output { values, shape: shape.clone() }
    }

    /// Allocates a buffer for an in-place kernel. It starts as a row-major copy of the input
    /// `name`, and the kernel turns it into the graph's output number `position` and returns it.
    ///
    /// A kernel that reads an element after overwriting it gets the new value, as it would in
    /// production.
    #[track_caller]
    pub fn in_place<T: Element>(&self, name: &str, position: usize) -> Output<T> {
        let start = or_panic(self.start_of_output(name, position));
        Output { values: OutputBuffer::new(&start, position), shape: start.shape().to_vec() }
    }

    /// The initial contents of an in-place output: the values of the input `name`, in the output's
    /// shape.
    pub(crate) fn start_of_output(&self, name: &str, position: usize) -> Result<HostTensor> {
        let (input, (shape, dtype)) = (self.tensor(name)?, self.require_output(position)?);
        ensure!(
            input.dtype() == *dtype && input.len() == shape::count(shape),
            "output {position} is {dtype} {shape:?}, so it cannot be in place of `{name}`, which is {} {:?}",
            input.dtype(),
            input.shape()
        );
        Ok(raw::reshape(input, shape))
    }

    /// The shape and dtype of an output, or an error if the graph has no such output.
    pub(crate) fn require_output(&self, position: usize) -> Result<&(Vec<usize>, DType)> {
        match self.outputs.get(position) {
            Some(output) => Ok(output),
            None => bail!("the graph has no output {position}; it has {}", self.outputs.len()),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.tensors.len()
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// The position of an input, or an error that lists the names that exist.
    pub(crate) fn require(&self, name: &str) -> Result<usize> {
        self.position(name).ok_or_else(|| {
            let names = self.names.iter().map(String::as_str).chain(self.saved_names());
            let names: Vec<&str> = names.collect();
            Error::new(format_args!("the graph has no input {name:?}; it has {names:?}"))
        })
    }

    /// The input or the `Expr::save_as` value with this name, or an error that lists the names that
    /// exist.
    pub(crate) fn tensor(&self, name: &str) -> Result<&HostTensor> {
        match self.saved.iter().find(|saved| saved.name == name) {
            Some(saved) => saved.value(&self.tensors),
            None => Ok(&self.tensors[self.require(name)?]),
        }
    }

    /// The packed blocks of an input, if it is quantised.
    pub(crate) fn blocks(&self, name: &str) -> Option<&HostTensor> {
        let at = self.position(name)?;
        matches!(self.origins[at], InputOrigin::Unpacked { .. }).then(|| &self.tensors[at + 1])
    }

    pub(crate) fn saved_names(&self) -> impl Iterator<Item = &str> {
        self.saved.iter().map(|saved| &*saved.name)
    }

    /// Applies `replace` to the program that computes each `Expr::save_as` value.
    pub(crate) fn with_saved(
        mut self,
        replace: impl Fn(&Program) -> Result<Program>,
    ) -> Result<Self> {
        for saved in &mut self.saved {
            *saved = SavedValue::new(&saved.name, replace(&saved.program)?);
        }
        Ok(self)
    }

    pub(crate) fn is_mask(&self, position: usize) -> bool {
        self.masks.contains(&position)
    }

    pub(crate) fn origin(&self, position: usize) -> InputOrigin {
        self.origins[position]
    }

    /// Runs `work`. If the inputs are large, it prints `what` as a progress message now and then.
    pub(crate) fn with_progress<T>(&self, what: &str, work: impl FnOnce() -> T) -> T {
        const LARGE: usize = 1 << 22;
        let is_large = self.tensors.iter().map(HostTensor::len).sum::<usize>() > LARGE;
        if is_large { crate::host::ticker::with_progress(|| what.to_owned(), work) } else { work() }
    }

    /// The inputs and `Expr::save_as` values to write to a file when a test fails. If the graph is
    /// an imported model, its weights are left out, since they are in the model's own file.
    pub(crate) fn to_save(&self) -> impl Iterator<Item = (&str, &HostTensor)> {
        let is_in_model = |at| self.imported.is_some() && self.origin(at) == InputOrigin::Weight;
        let inputs = self.iter().enumerate().filter(move |&(at, _)| !is_in_model(at));
        let inputs = inputs.map(|(_, input)| input);
        inputs.chain(self.saved_names().filter_map(|name| Some((name, self.get(name)?))))
    }

    pub(crate) fn tensors(&self) -> &[HostTensor] {
        &self.tensors
    }

    pub(crate) fn outputs(&self) -> &[(Vec<usize>, DType)] {
        &self.outputs
    }

    pub(crate) fn push(&mut self, name: &str, tensor: HostTensor, origin: InputOrigin) {
        self.positions.insert(name.to_owned(), self.len());
        self.origins.push(origin);
        self.names.push(name.to_owned());
        self.tensors.push(tensor);
    }

    pub(crate) fn push_scalar(&mut self, name: &str, value: f64) -> Result<()> {
        let earlier = *self.scalars.entry(name.to_owned()).or_insert(value);
        ensure!(
            earlier.to_bits() == value.to_bits(),
            "the scalar {name:?} is both {earlier} and {value}"
        );
        Ok(())
    }

    /// Adds what is only known once the graph function has returned: which inputs are attention
    /// masks, the `Expr::save_as` values, and the imported model that the graph came from.
    pub(super) fn completed(
        self,
        masks: BTreeSet<usize>,
        saved: Vec<(String, Program)>,
        imported: Option<Imported>,
    ) -> Self {
        let saved = saved.into_iter().map(|(name, program)| SavedValue::new(&name, program));
        Self { masks, saved: saved.collect(), imported, ..self }
    }

    /// Sets the shapes and dtypes of the outputs to those of `program`.
    pub(crate) fn for_program(self, program: &Program) -> Self {
        let nodes = program.outputs().iter().map(|&id| &program.nodes()[id]);
        Self { outputs: nodes.map(|node| (node.shape().to_vec(), node.dtype())).collect(), ..self }
    }

    /// A copy with each tensor between guard pages, so that an out-of-bounds access faults. Guard
    /// pages are enabled only in the child process of a test with `isolate`.
    pub(crate) fn fenced(&self) -> Self {
        self.map(|at, tensor| fenced::input(tensor, &self.names[at]))
    }

    /// A copy with each tensor replaced by `replace(position, tensor)`. The `Expr::save_as` values
    /// are computed again from the new tensors.
    pub(crate) fn map(&self, mut replace: impl FnMut(usize, &HostTensor) -> HostTensor) -> Self {
        let tensors = self.tensors.iter().enumerate().map(|(at, tensor)| replace(at, tensor));
        let saved = self.saved.iter().map(|old| SavedValue::new(&old.name, old.program.clone()));
        Self { tensors: tensors.collect(), saved: saved.collect(), ..self.clone() }
    }
}

impl Index<&str> for Inputs {
    type Output = HostTensor;

    #[track_caller]
    fn index(&self, name: &str) -> &HostTensor {
        or_panic(self.tensor(name))
    }
}

/// A buffer for one of a kernel's outputs, from [`Inputs::output`] or [`Inputs::in_place`]. It
/// dereferences to a slice of the elements in row-major order.
#[derive(Clone, Debug)]
pub struct Output<T> {
    values: OutputBuffer<T>,
    shape: Vec<usize>,
}

impl<T> Deref for Output<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T> DerefMut for Output<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values
    }
}

impl<T: Element> From<Output<T>> for HostTensor {
    fn from(output: Output<T>) -> Self {
        Self::from_vec(output.values.into_vec(), output.shape)
    }
}

/// The float types `f16`, `bf16`, `f32` and `f64`, as a bound for a generic kernel.
///
/// List such a kernel as `kernels(my_kernel<T>)`, and each test instantiates it with its own dtype.
pub trait Float:
    Element
    + Debug
    + PartialOrd
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
}

impl Float for half::f16 {}
impl Float for half::bf16 {}
impl Float for f32 {}
impl Float for f64 {}
