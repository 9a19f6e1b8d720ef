//! Inputs in GGML's block formats.

use super::inputs::{InputOrigin, blocks_of};
use super::{check_size, or_refuse_input};
use crate::{Expr, Graph};
use tensor_parity_kernels::tensor::quant::{self, Packed, Quant, ScaleRange};
use tensor_parity_kernels::tensor::random::RandomStream;

impl Graph {
    /// Adds an input of random blocks in the format `quant`, and returns their dequantised `f32`
    /// values. A kernel reads the blocks with [`Inputs::packed`](crate::Inputs::packed), or the
    /// dequantised values as `inputs[name]`.
    ///
    /// Most values have a magnitude of up to about 1. Scales can have either sign, and some are
    /// zero. Of every eight rows, one has large scales and one has subnormal scales. The `stress`
    /// option also tries the largest scales that `f16` can hold.
    #[track_caller]
    pub fn quantized(&self, name: &str, shape: impl AsRef<[usize]>, quant: Quant) -> Expr {
        let (shape, stream) = (shape.as_ref(), RandomStream::new(self.seed(), name));
        or_refuse_input(name, check_size(shape));
        let packed = or_refuse_input(name, quant::random(quant, shape, ScaleRange::Mixed, stream));
        self.blocks(name, &packed, true)
    }

    /// Works like [`quantized`](Self::quantized), but with the given blocks instead of random ones.
    #[track_caller]
    pub fn packed(&self, name: &str, packed: &Packed) -> Expr {
        or_refuse_input(name, check_size(packed.shape()));
        self.blocks(name, packed, false)
    }

    /// Adds a quantised tensor to the graph as two consecutive inputs: its dequantised values, and
    /// then its packed blocks.
    #[track_caller]
    fn blocks(&self, name: &str, packed: &Packed, is_random: bool) -> Expr {
        let quant = packed.quant();
        let origin = InputOrigin::Unpacked { quant, is_random };
        let values = self.input_from(origin, name, packed.values());
        let blocks =
            self.input_from(InputOrigin::Blocks, &blocks_of(name), packed.blocks().clone());
        self.recorder.unpacked(values, blocks, quant)
    }
}
