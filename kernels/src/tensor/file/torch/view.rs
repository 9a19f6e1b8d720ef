//! A saved tensor, which is a strided view of a storage that other tensors may share.

use super::pickle::{ObjectId, Pickle, PickleObject};
use crate::tensor::file::stored::{FileDType, skip};
use crate::tensor::{raw, shape};
use crate::{DType, Error, HostTensor, Result, bail, ensure};
use std::io::Read;

/// The limit on the number of elements of a tensor that is larger than the storage it spans, such
/// as a result of `expand`. Without it, a few damaged bytes could ask for terabytes.
const MAX_EXPANDED: usize = 1 << 26;

/// Each element type with the name of its PyTorch dtype and, if it has one, of its storage class.
const TYPES: [(FileDType, &str, &str); 15] = [
    (FileDType::Native(DType::F16), "float16", "HalfStorage"),
    (FileDType::Native(DType::BF16), "bfloat16", "BFloat16Storage"),
    (FileDType::Native(DType::F32), "float32", "FloatStorage"),
    (FileDType::Native(DType::F64), "float64", "DoubleStorage"),
    (FileDType::Native(DType::Bool), "bool", "BoolStorage"),
    (FileDType::Native(DType::I64), "int64", "LongStorage"),
    (FileDType::Native(DType::I32), "int32", "IntStorage"),
    (FileDType::Native(DType::I8), "int8", "CharStorage"),
    (FileDType::Native(DType::U8), "uint8", "ByteStorage"),
    (FileDType::Native(DType::U32), "uint32", ""),
    (FileDType::Native(DType::F8E4M3), "float8_e4m3fn", ""),
    (FileDType::Native(DType::F8E5M2), "float8_e5m2", ""),
    (FileDType::Signed(2), "int16", "ShortStorage"),
    (FileDType::Unsigned(2), "uint16", ""),
    (FileDType::Unsigned(8), "uint64", ""),
];

fn element_type(global: &str) -> Result<FileDType> {
    let name = global.rsplit('.').next().filter(|name| !name.is_empty());
    let Some(row) = TYPES.iter().find(|row| name == Some(row.1) || name == Some(row.2)) else {
        bail!("its elements are `{}`, which is not a supported dtype", global.escape_debug())
    };
    Ok(row.0)
}

fn damaged() -> Error {
    Error::new("its pickle is damaged: the description of a tensor is not valid")
}

/// A PyTorch storage: a block of data that the pickle refers to by key.
pub(super) struct TorchStorage<'a> {
    pub key: &'a str,
    class: &'a str,
    /// The length, in elements of the storage class.
    len: usize,
}

impl<'a> TorchStorage<'a> {
    pub fn parse(pickle: &'a Pickle, id: ObjectId) -> Result<Self> {
        let &PickleObject::Persistent(fields) = pickle.get(id) else { return Err(damaged()) };
        let Some(&[_, class, key, _device, len, ref part @ ..]) = pickle.sequence(fields) else {
            return Err(damaged());
        };
        ensure!(
            part.iter().all(|&part| matches!(pickle.get(part), PickleObject::None)),
            "it has a view of a storage, as PyTorch wrote before version 1; save it with a newer one"
        );
        match (pickle.text(key), pickle.global(class), pickle.size(len)) {
            (Some(key), Some(class), Some(len)) => Ok(Self { key, class, len }),
            _ => Err(damaged()),
        }
    }

    pub fn bytes(&self) -> Result<u64> {
        let size = match self.class.rsplit('.').next() {
            Some("UntypedStorage" | "QInt8Storage" | "QUInt8Storage") => 1,
            Some("QInt32Storage") => 4,
            Some("ComplexFloatStorage") => 8,
            Some("ComplexDoubleStorage") => 16,
            _ => element_type(self.class)?.size(),
        };
        (self.len as u64).checked_mul(size as u64).ok_or_else(damaged)
    }
}

pub(super) struct TorchView<'a> {
    pub storage: TorchStorage<'a>,
    stored: FileDType,
    shape: Vec<usize>,
    strides: Vec<usize>,
    offset: usize,
}

impl<'a> TorchView<'a> {
    /// Parses the recorded call `id` to one of PyTorch's `_rebuild_*` functions, without running
    /// it.
    pub fn parse(pickle: &'a Pickle, id: ObjectId) -> Result<Self> {
        let call = |id| match pickle.get(id) {
            &PickleObject::Call { function, arguments, .. } => Ok((function, arguments)),
            _ => Err(damaged()),
        };
        let (mut function, mut arguments) = call(id)?;
        // A parameter, and a tensor with attributes, wrap the call that makes the plain tensor.
        const MAX_WRAPPERS: usize = 4;
        for _ in 0..MAX_WRAPPERS {
            let name = pickle.global(function).and_then(|name| name.split_once("._rebuild_"));
            let (_, kind) = name.ok_or_else(damaged)?;
            (function, arguments) = match (kind, pickle.sequence(arguments).ok_or_else(damaged)?) {
                ("parameter" | "parameter_with_state", &[data, ..]) => call(data)?,
                ("from_type" | "from_type_v2", &[function, _, arguments, _]) => {
                    (function, arguments)
                }
                ("tensor" | "tensor_v2", arguments) => {
                    return Self::plain(pickle, arguments, None, arguments.get(6));
                }
                ("tensor_v3", arguments @ &[_, _, _, _, _, _, dtype, ..]) => {
                    return Self::plain(pickle, arguments, Some(dtype), arguments.get(7));
                }
                _ => bail!(
                    "the tensor is made by `_rebuild_{}`, and only dense tensors with data can be read",
                    kind.escape_debug()
                ),
            };
        }
        Err(damaged())
    }

    /// Parses the arguments of `_rebuild_tensor` or one of its later versions. `flags` is the
    /// optional dict that marks a view as negated.
    fn plain(
        pickle: &'a Pickle,
        arguments: &[ObjectId],
        dtype: Option<ObjectId>,
        flags: Option<&ObjectId>,
    ) -> Result<Self> {
        let &[storage, offset, shape, strides, ..] = arguments else { return Err(damaged()) };
        let storage = TorchStorage::parse(pickle, storage)?;
        let type_name = dtype.map_or(Some(storage.class), |dtype| pickle.global(dtype));
        let stored = element_type(type_name.ok_or_else(damaged)?)?;
        ensure!(
            !matches!(flags.map(|&id| pickle.get(id)), Some(PickleObject::Dict(set)) if !set.is_empty()),
            "the tensor is a negated view; save it after `resolve_neg()`"
        );
        let sizes = |id| pickle.sequence(id)?.iter().map(|&size| pickle.size(size)).collect();
        match (sizes(shape), sizes(strides), pickle.size(offset)) {
            (Some(shape), Some(strides), Some(offset))
                if Vec::len(&shape) == Vec::len(&strides) =>
            {
                Ok(Self { storage, stored, shape, strides, offset })
            }
            _ => Err(damaged()),
        }
    }

    /// Reads the tensor in row-major order. `data` must be at the start of the tensor's storage.
    /// Only the part of the storage between the tensor's first and last element is held in memory.
    pub fn read(&self, data: &mut dyn Read, is_big_endian: bool) -> Result<HostTensor> {
        let Self { stored, shape, offset, .. } = self;
        let count = shape::checked_count(shape)?;
        if count == 0 {
            return stored.read(data, shape, is_big_endian);
        }
        // An axis of size 1 may have any stride.
        let axes = shape.iter().zip(&self.strides);
        let strides =
            Vec::from_iter(axes.map(|(&size, &stride)| if size == 1 { 0 } else { stride }));
        let steps =
            shape.iter().zip(&strides).map(|(size, &stride)| (size - 1).saturating_mul(stride));
        let span = steps.fold(1, usize::saturating_add);
        ensure!(
            offset.saturating_add(span) as u64 <= self.storage.bytes()? / stored.size() as u64
                && span < usize::MAX,
            "it is damaged: a tensor of shape {shape:?} with strides {:?} and offset {offset} reaches beyond its storage",
            self.strides
        );
        ensure!(
            count <= span.max(MAX_EXPANDED),
            "the tensor repeats {span} stored elements to fill shape {shape:?}, which has over {MAX_EXPANDED}; \
             save it before it is expanded"
        );
        skip(data, (*offset as u64).saturating_mul(stored.size() as u64), "its data")?;
        let elements = stored.read(data, &[span], is_big_endian)?;
        Ok(raw::dense(&raw::view(&elements, shape, &strides, 0)))
    }
}
