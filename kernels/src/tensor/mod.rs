//! Tensors in host memory, with their number formats, shapes and file formats.

mod approximate;
pub mod dtype;
mod element;
pub(crate) mod elementary;
pub mod fenced;
pub mod file;
pub mod float;
pub(crate) mod fp8;
pub(crate) mod gemm;
pub mod marker;
pub(crate) mod movement;
pub mod quant;
pub mod random;
pub mod raw;
pub(crate) mod real;
pub mod shape;
mod storage;

pub use element::Element;
pub(crate) use element::with_element;
pub(crate) use storage::{AlignedBytes, TensorStorage};

use crate::DType;
use crate::host::pages;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// An immutable tensor in host memory: a graph's input, or a kernel's output.
///
/// Cloning shares the elements.
#[derive(Clone)]
pub struct HostTensor {
    /// Invariant: holds elements of the Rust type of `dtype`, and covers every position that
    /// `shape`, `strides` and `offset` address.
    storage: Arc<TensorStorage>,
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<usize>,
    offset: usize,
}

impl HostTensor {
    /// A tensor of these values in row-major order, with the dtype of their Rust type.
    ///
    /// # Panics
    /// If the number of values does not fit the shape.
    #[track_caller]
    pub fn from_vec<T: Element>(values: Vec<T>, shape: impl AsRef<[usize]>) -> Self {
        Self::row_major(TensorStorage::adopt(values), shape.as_ref(), T::DTYPE)
    }

    /// A tensor of these values in row-major order, each rounded to the nearest value of `dtype`.
    ///
    /// # Panics
    /// If the number of values does not fit the shape.
    #[track_caller]
    pub fn from_f32(values: Vec<f32>, shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        Self::row_major(narrow_f32(values, dtype), shape.as_ref(), dtype)
    }

    /// Like [`from_f32`](Self::from_f32), but for `f64` values. Each is rounded only once, directly
    /// to `dtype`.
    #[track_caller]
    pub fn from_f64(values: Vec<f64>, shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        Self::row_major(narrow_f64(values, dtype), shape.as_ref(), dtype)
    }

    #[track_caller]
    fn row_major(storage: TensorStorage, shape: &[usize], dtype: DType) -> Self {
        let given = storage.bytes().len() / dtype.size();
        match shape::checked_count(shape) {
            Ok(count) if count == given => {}
            Ok(count) => panic!("shape {shape:?} has {count} elements, but {given} were given"),
            Err(error) => panic!("{error}"),
        }
        let (shape, strides) = (shape.to_vec(), shape::strides(shape));
        Self { storage: Arc::new(storage), dtype, shape, strides, offset: 0 }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        shape::count(&self.shape)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The stride of each axis in [`storage`](Self::storage), in elements.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The position of the first element in [`storage`](Self::storage).
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Whether the elements lie in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        let axes = self.shape.iter().zip(&self.strides).zip(shape::strides(&self.shape));
        self.is_empty() || axes.into_iter().all(|((&size, &by), dense)| size == 1 || by == dense)
    }

    /// The tensor's whole underlying buffer, to be indexed with [`strides`](Self::strides) and
    /// [`offset`](Self::offset).
    ///
    /// # Panics
    /// If `T` is not the tensor's dtype.
    #[track_caller]
    pub fn storage<T: Element>(&self) -> &[T] {
        assert!(
            T::DTYPE == self.dtype,
            "the tensor holds {}, but was read as {}; `to_f32_vec` converts",
            self.dtype,
            T::DTYPE
        );
        // SAFETY: the storage holds elements of `self.dtype`, which the assertion shows to be `T`.
        unsafe { self.storage.elements() }
    }

    /// The elements in row-major order, without a copy.
    ///
    /// # Panics
    /// If `T` is not the tensor's dtype, or the tensor is not contiguous.
    #[track_caller]
    pub fn as_slice<T: Element>(&self) -> &[T] {
        assert!(
            self.is_contiguous(),
            "the tensor has shape {:?} and strides {:?}, so it is not contiguous; \
             use `storage`, `strides` and `offset`, or `to_vec`",
            self.shape,
            self.strides
        );
        &self.storage()[self.offset..][..self.len()]
    }

    /// The elements in row-major order, whatever the strides.
    ///
    /// # Panics
    /// If `T` is not the tensor's dtype.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        self.ordered().into_owned()
    }

    /// The elements in row-major order, converted to `f32`.
    pub fn to_f32_vec(&self) -> Vec<f32> {
        match self.dtype {
            DType::F16 => self.ordered::<f16>().to_f32_vec(),
            dtype => with_element!(dtype, T => self.converted(<T as Element>::to_f32)),
        }
    }

    /// The elements in row-major order, converted to `f64`.
    pub fn to_f64_vec(&self) -> Vec<f64> {
        raw::to_f64(self, 1)
    }

    /// Converts the tensor to another dtype, rounding as [`from_f64`](Self::from_f64) does.
    #[must_use]
    pub fn to_dtype(&self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self.clone();
        }
        Self::from_f64(self.to_f64_vec(), &self.shape, dtype)
    }

    /// Reinterprets the tensor's bits as another dtype, like PyTorch's `view(dtype)`. Rust has no
    /// fp8 type, so a kernel uses this to read and write fp8 tensors as `u8`.
    ///
    /// # Panics
    /// If the two dtypes differ in size.
    #[must_use]
    #[track_caller]
    pub fn reinterpret(&self, dtype: DType) -> Self {
        let from = self.dtype;
        assert!(dtype.size() == from.size(), "reinterpret: {from} and {dtype} differ in size");
        raw::from_bytes(raw::bytes(&raw::dense(self)), &self.shape, dtype)
    }

    fn converted<T: Element, U>(&self, convert: impl Fn(T) -> U) -> Vec<U> {
        let mut converted = pages::with_capacity(self.len());
        converted.extend(self.ordered::<T>().iter().map(|&x| convert(x)));
        converted
    }

    /// The elements in row-major order. They are copied only if the tensor is not contiguous.
    #[track_caller]
    pub(crate) fn ordered<T: Element>(&self) -> Cow<'_, [T]> {
        if self.is_contiguous() {
            return Cow::Borrowed(self.as_slice());
        }
        Cow::Owned(movement::strided(&self.storage()[self.offset..], &self.shape, &self.strides))
    }
}

fn narrow_f32(values: Vec<f32>, dtype: DType) -> TensorStorage {
    match dtype {
        DType::F32 => TensorStorage::adopt(values),
        DType::F16 => {
            let mut narrow = vec![f16::ZERO; values.len()];
            narrow.convert_from_f32_slice(&values);
            TensorStorage::adopt(narrow)
        }
        DType::BF16 => TensorStorage::adopt(values.iter().map(|&x| bf16::from_f32(x)).collect()),
        dtype => with_element!(dtype, T => {
            TensorStorage::adopt(values.iter().map(|&x| <T as Element>::from_f32(x)).collect())
        }),
    }
}

fn narrow_f64(values: Vec<f64>, dtype: DType) -> TensorStorage {
    match dtype {
        DType::F64 => TensorStorage::adopt(values),
        DType::F16 | DType::BF16 => {
            narrow_f32(values.iter().map(|&x| float::to_f32_odd(x)).collect(), dtype)
        }
        dtype => with_element!(dtype, T => {
            TensorStorage::adopt(values.iter().map(|&x| <T as Element>::from_f64(x)).collect())
        }),
    }
}

/// Tensors are equal if their dtypes, shapes and values are, whatever their strides. As with
/// floats, NaN equals nothing.
impl PartialEq for HostTensor {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
            && with_element!(self.dtype, T => self.ordered::<T>() == other.ordered::<T>())
    }
}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(f, "{} {:?} ", self.dtype, self.shape)?;
        let mut list = f.debug_list();
        list.entries((0..self.len().min(SHOWN)).map(|flat| raw::element(self, flat)));
        if self.len() > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
}
