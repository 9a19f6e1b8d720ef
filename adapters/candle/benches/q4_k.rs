//! Times `fused_cpu` and candle on the product of a Q4_K matrix and a vector, and checks that both
//! results pass.
//!
//! candle's vector code needs `RUSTFLAGS="-C target-cpu=native"`.

#[path = "../../../benches/timing.rs"]
mod timing;

use candle_core::quantized::QMatMul;
use candle_core::{Device, Module};
use tensor_parity::prelude::*;
use tensor_parity_candle::{from_candle, to_candle, to_qtensor};
use tensor_parity_kernels::compile::{self, Passes};
use tensor_parity_kernels::run::cpu::Executable;
use timing::median_ms;

const SHAPE: [usize; 2] = [4096, 4096];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let case = Case::new(DType::F32, |g| {
        let x = g.randn("x", [1, SHAPE[1]]).fake_quant(Quant::Q8_K);
        x.matmul(g.quantized("w", SHAPE, Quant::Q4_K).transpose(0, 1))
    });
    let inputs = &Vec::from_iter(case.inputs().iter().map(|(_, input)| input.clone()));
    let plan = compile::plan(case.program(), Passes::default().for_cpu())?;
    let fused = Executable::new(&plan, tensor_parity::__suite::toolchain()?)?;

    let weights = to_qtensor(case.inputs().packed("w"), &SHAPE, Quant::Q4_K, &Device::Cpu)?;
    let (product, x) =
        (QMatMul::from_qtensor(weights)?, to_candle(&case.inputs()["x"], &Device::Cpu)?);

    for outputs in [fused.run(inputs)?, vec![from_candle(&product.forward(&x)?)?]] {
        let report = case.judge(&outputs);
        assert!(report.passed(), "{report}");
    }
    let (ours, theirs) = (median_ms(|| fused.run(inputs)), median_ms(|| product.forward(&x)));
    println!("ours {ours:.3} ms, candle {theirs:.3} ms: {:.2}x", theirs / ours);
    Ok(())
}
