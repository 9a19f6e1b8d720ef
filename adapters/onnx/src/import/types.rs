//! Reads the types and shapes that a model declares for its inputs and outputs, and tracks which
//! values have a 4-bit type.

use super::scope::{ImportScope, ImportedValue};
use crate::{proto, tensor};
use tensor_parity::{DType, Error, Fill};

/// The declared dtype of a value, and its dimensions if the model states them.
fn declared(info: &proto::ValueInfoProto) -> Result<(DType, Option<&[proto::Dimension]>), Error> {
    let Some(kind) = info.kind.as_ref().and_then(|kind| kind.tensor.as_ref()) else {
        bail!("a value other than a tensor is not supported");
    };
    Ok((tensor::dtype(kind.elem_type)?, kind.shape.as_ref().map(|shape| &shape.dim[..])))
}

fn fixed_size(dimension: &proto::Dimension) -> Option<usize> {
    usize::try_from(dimension.value?).ok()
}

fn describe(dimensions: &[proto::Dimension]) -> String {
    let size = |dimension: &proto::Dimension| match fixed_size(dimension) {
        Some(size) => size.to_string(),
        None => dimension.param.clone().unwrap_or("?".into()),
    };
    format!("[{}]", dimensions.iter().map(size).collect::<Vec<_>>().join(", "))
}

/// Checks `value` against its declared type and shape, and returns the declared dtype. `i32` and
/// `i64` are interchangeable.
pub(super) fn check_type(
    info: &proto::ValueInfoProto,
    value: &ImportedValue,
) -> Result<DType, Error> {
    let (dtype, dimensions) = declared(info)?;
    let (actual, shape) = (value.dtype(), value.shape());
    let are_indices = [actual, dtype].iter().all(|x| matches!(x, DType::I32 | DType::I64));
    ensure!(actual == dtype || are_indices, "it is {actual}, but the model says {dtype}");
    let Some(dimensions) = dimensions else { return Ok(dtype) };
    let fits = |(&size, dimension)| fixed_size(dimension).is_none_or(|fixed| fixed == size);
    ensure!(
        shape.len() == dimensions.len() && shape.iter().zip(dimensions).all(fits),
        "it has shape {shape:?}, but the model says {}",
        describe(dimensions)
    );
    Ok(dtype)
}

/// The distribution and shape of random values for a model input that the user did not supply.
pub(super) fn random_input(info: &proto::ValueInfoProto) -> Result<(Fill, Vec<usize>), Error> {
    const ADVICE: &str = "give it with `import_with` or `with_input`";
    let (dtype, Some(dimensions)) = declared(info)? else { bail!("it has no shape; {ADVICE}") };
    let Some(shape) = dimensions.iter().map(fixed_size).collect() else {
        bail!("its shape {} is not fixed; {ADVICE}", describe(dimensions));
    };
    if dtype == DType::Bool {
        return Ok((Fill::mask(0.5), shape));
    }
    ensure!(dtype.is_float(), "it holds integers, whose valid range is unknown; {ADVICE}");
    Ok((Fill::normal(0.0, 1.0).dtype(dtype), shape))
}

/// True if the outputs of `node` are `int4` or `uint4`, which the graph stores as bytes. Only
/// constants and `QuantizeLinear` create those types, and a few operators convert them to others.
/// Any other operator that accepts them only moves elements, and so keeps its first input's type.
pub(super) fn gives_nibbles(scope: &ImportScope<'_>, node: &proto::NodeProto) -> bool {
    let like = |position: usize| {
        node.input.get(position).is_some_and(|name| scope.nibbles.borrow().contains(name))
    };
    let has_type = |attribute: &proto::AttributeProto| {
        let stated = attribute.i.filter(|_| attribute.name == "output_dtype");
        let stored = attribute.t.as_ref().map(|stored| stored.data_type);
        stated.map(|code| code as i32).or(stored).is_some_and(tensor::is_nibbles)
    };
    match &node.op_type[..] {
        "Constant" | "ConstantOfShape" | "QuantizeLinear" => {
            like(2) || node.attribute.iter().any(has_type)
        }
        "Cast" | "CastLike" | "DequantizeLinear" | "Shape" | "Size" => false,
        _ => like(0),
    }
}
