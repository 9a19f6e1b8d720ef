//! Inputs in GGML's block formats.

use super::inputs::{InputOrigin, blocks_of};
use crate::{Expr, Graph};
use tensor_parity_kernels::tensor::quant::{self, Packed, Quant, ScaleRange};
use tensor_parity_kernels::tensor::random::RandomStream;

impl Graph {
    /// An input of random blocks, as the `f32` values that they stand for. A kernel finds the blocks in
    /// [`Inputs::packed`](crate::Inputs::packed), and the values in `inputs[name]`.
    ///
    /// Most values reach about 1. Scales have either sign, some are zero, and of each eight rows one has large
    /// ones and one subnormal ones. `stress` goes on to the largest that `f16` holds.
    #[track_caller]
    pub fn quantized(&self, name: &str, shape: impl AsRef<[usize]>, quant: Quant) -> Expr {
        let (shape, stream) = (shape.as_ref(), RandomStream::new(self.seed(), name));
        match super::check_size(shape)
            .and_then(|_| quant::random(quant, shape, ScaleRange::Mixed, stream))
        {
            Ok(packed) => self.blocks(name, &packed, true),
            Err(error) => panic!("input {name:?}: {error}"),
        }
    }

    /// As [`quantized`](Self::quantized), with these very blocks.
    #[track_caller]
    pub fn packed(&self, name: &str, packed: &Packed) -> Expr {
        if let Err(error) = super::check_size(packed.shape()) {
            panic!("input {name:?}: {error}");
        }
        self.blocks(name, packed, false)
    }

    #[track_caller]
    fn blocks(&self, name: &str, packed: &Packed, is_random: bool) -> Expr {
        let quant = packed.quant();
        let values =
            self.input_from(InputOrigin::Unpacked { quant, is_random }, name, packed.values());
        let blocks =
            self.input_from(InputOrigin::Blocks, &blocks_of(name), packed.blocks().clone());
        self.recorder.unpacked(values, blocks, quant)
    }
}
