//! The types and shapes that a model declares for its inputs and outputs.

use super::scope::{Scope, Value};
use crate::tensor::INT32;
use crate::{proto, tensor};
use tensor_parity::{DType, Error, Fill};

fn declared(info: &proto::ValueInfo) -> Result<(DType, Option<&[proto::Dimension]>), Error> {
    let Some(kind) = info.kind.as_ref().and_then(|kind| kind.tensor.as_ref()) else {
        bail!("a value that is no tensor is not supported");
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

pub(super) fn check_type(info: &proto::ValueInfo, value: &Value) -> Result<(), Error> {
    let ((dtype, dimensions), shape) = (declared(info)?, value.shape());
    let is_widened = (value.dtype(), dtype) == (DType::I32, DType::I64);
    ensure!(
        value.dtype() == dtype || is_widened,
        "it is {}, but the model says {dtype}",
        value.dtype()
    );
    let Some(dimensions) = dimensions else { return Ok(()) };
    let fits = |(&size, dimension)| fixed_size(dimension).is_none_or(|fixed| fixed == size);
    ensure!(
        shape.len() == dimensions.len() && shape.iter().zip(dimensions).all(fits),
        "it has shape {shape:?}, but the model says {}",
        describe(dimensions)
    );
    Ok(())
}

pub(super) fn random_input(info: &proto::ValueInfo) -> Result<(Fill, Vec<usize>), Error> {
    const ADVICE: &str = "give it with `import_with` or `with_input`";
    let (dtype, Some(dimensions)) = declared(info)? else { bail!("it has no shape; {ADVICE}") };
    let Some(shape) = dimensions.iter().map(fixed_size).collect() else {
        bail!("its shape {} is not fixed; {ADVICE}", describe(dimensions));
    };
    match dtype {
        DType::Bool => Ok((Fill::mask(0.5), shape)),
        _ if !dtype.is_float() => {
            bail!("it holds integers, whose range the model does not tell; {ADVICE}")
        }
        _ => Ok((Fill::normal(0.0, 1.0).dtype(dtype), shape)),
    }
}

/// Whether a node's first output is `int32`, if it is an integer.
pub(super) fn gives_int32(scope: &Scope<'_>, node: &proto::Node) -> bool {
    let like = |position: usize| {
        node.input.get(position).is_some_and(|name| scope.int32.borrow().contains(name))
    };
    let mut attributes = node.attribute.iter();
    match &node.op_type[..] {
        "Cast" => attributes.any(|to| to.name == "to" && to.i == Some(INT32.into())),
        "Constant" | "ConstantOfShape" => {
            attributes.filter_map(|value| value.t.as_ref()).any(|stored| stored.data_type == INT32)
        }
        "MatMulInteger" | "ConvInteger" => true,
        "Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "EyeLike" => false,
        "Where" | "CastLike" => like(1),
        "OneHot" => like(2),
        _ => like(0),
    }
}
