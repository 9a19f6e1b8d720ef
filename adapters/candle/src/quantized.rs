//! Builds candle's quantised tensors, and runs its quantised matmul.

use candle_core::quantized::{GgmlDType, QMatMul, QStorage, QTensor, ggml_file};
use candle_core::{Device, Module, Result, Tensor, bail};
use std::sync::Arc;
use tensor_parity::graph::{Composite, Node, Op, Program};
use tensor_parity::{DType, Inputs, Packed, Quant};

/// Builds a candle `QTensor` on `device` from packed `blocks`, such as `inputs.packed(name)`
/// returns. `shape` is the shape of the unpacked values.
///
/// # Errors
/// If candle lacks the format, or the blocks do not fit the shape.
pub fn to_qtensor(
    blocks: &[u8],
    shape: &[usize],
    quant: Quant,
    device: &Device,
) -> Result<QTensor> {
    let Some(dtype) = ggml_type(quant) else { bail!("candle has no {quant}") };
    let packed = Packed::new(quant, shape, blocks).map_err(candle_core::Error::msg)?;
    let bytes: &[u8] = packed.blocks().as_slice();
    // These two formats are for activations, and candle's file loader rejects them.
    if matches!(quant, Quant::Q8_1 | Quant::Q8_K) {
        return QTensor::new(QStorage::from_data(bytes.into(), device, dtype)?, shape);
    }
    ggml_file::qtensor_from_ggml(dtype, bytes, shape.to_vec(), device)
}

pub(crate) fn ggml_type(quant: Quant) -> Option<GgmlDType> {
    Some(match quant {
        Quant::Q4_0 => GgmlDType::Q4_0,
        Quant::Q4_1 => GgmlDType::Q4_1,
        Quant::Q5_0 => GgmlDType::Q5_0,
        Quant::Q5_1 => GgmlDType::Q5_1,
        Quant::Q8_0 => GgmlDType::Q8_0,
        Quant::Q8_1 => GgmlDType::Q8_1,
        Quant::Q2_K => GgmlDType::Q2K,
        Quant::Q3_K => GgmlDType::Q3K,
        Quant::Q4_K => GgmlDType::Q4K,
        Quant::Q5_K => GgmlDType::Q5K,
        Quant::Q6_K => GgmlDType::Q6K,
        Quant::Q8_K => GgmlDType::Q8K,
        _ => return None,
    })
}

/// The format to which candle's `QMatMul` quantises activations, given the format of the weights.
fn activation_format(weights: Quant, device: &Device) -> Quant {
    match weights {
        _ if device.is_cuda() => Quant::Q8_1,
        Quant::Q4_0 | Quant::Q5_0 | Quant::Q8_0 => Quant::Q8_0,
        Quant::Q4_1 | Quant::Q5_1 | Quant::Q8_1 => Quant::Q8_1,
        _ => Quant::Q8_K,
    }
}

/// Builds a `QTensor` from the quantised blocks of the graph input that the `Composite::Quantized`
/// `node` unpacks.
pub(crate) fn qtensor(
    program: &Program,
    node: &Node,
    quant: Quant,
    inputs: &Inputs,
    device: &Device,
) -> Result<QTensor> {
    let name = program.nodes()[node.operands()[1]].name().unwrap_or_default();
    to_qtensor(inputs.packed(name), node.shape(), quant, device)
}

/// Runs `node` with `QMatMul` if it is `x.fake_quant(..).matmul(w.transpose(0, 1))` in f32, with a
/// pair of formats that candle uses. Returns `None` for any other node.
///
/// `QMatMul` quantises the activations itself, so `unquantised` is `x` before its `fake_quant`.
pub(crate) fn qmatmul(
    program: &Program,
    node: &Node,
    unquantised: Option<&Tensor>,
    inputs: &Inputs,
) -> Option<Result<Tensor>> {
    let operand = |node: &Node, slot: usize| Some(&program.nodes()[*node.operands().get(slot)?]);
    let (x, transposed) = (unquantised?, operand(node, 1)?);
    let weights =
        operand(transposed, 0).filter(|_| *transposed.op() == Op::Permute { order: vec![1, 0] })?;
    let &Op::Composite(Composite::Quantized(quant)) = weights.op() else { return None };
    let quantiser = Op::Composite(Composite::FakeQuant(activation_format(quant, x.device())));
    let is_candles = *node.op() == Op::Matmul
        && node.dtype() == DType::F32
        && *operand(node, 0)?.op() == quantiser;
    (is_candles && ggml_type(quant).is_some()).then(|| {
        QMatMul::QTensor(Arc::new(qtensor(program, weights, quant, inputs, x.device())?))
            .forward(&x.contiguous()?)
    })
}
