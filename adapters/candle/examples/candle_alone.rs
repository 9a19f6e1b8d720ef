//! Reproduces errors and crashes of candle 0.11.1 on the CPU, without tensor-parity. The last one
//! ends the process.

use candle_core::{DType, Device, Result, Tensor};
use std::panic::catch_unwind;

type Case = fn() -> Result<Tensor>;

fn ones(shape: &[usize], dtype: DType) -> Result<Tensor> {
    Tensor::ones(shape, dtype, &Device::Cpu)
}

fn main() {
    let cases: [(&str, Case); 5] = [
        ("matmul of dense tensors with five axes", || {
            ones(&[2; 5], DType::F32)?.matmul(&ones(&[2; 5], DType::F32)?)
        }),
        ("cumsum along an inner axis", || ones(&[2, 2, 1, 2], DType::F32)?.cumsum(1)),
        ("neg of i64", || ones(&[2], DType::I64)?.neg()),
        ("softmax of empty rows", || candle_nn::ops::softmax_last_dim(&ones(&[2, 0], DType::F32)?)),
        ("f8e4m3 to f64", || ones(&[2], DType::F32)?.to_dtype(DType::F8E4M3)?.to_dtype(DType::F64)),
    ];
    for (name, case) in cases {
        println!("{name} should give a tensor:");
        println!("{:?}\n", catch_unwind(case).map_err(|_| "it panics"));
    }
}
