//! Reproduces defects of burn 0.22.1's Flex backend and autodiff, without tensor-parity. The last
//! one ends the process.

use burn::tensor::{Bool, DType, Device, Int, Tensor, module};
use std::panic::catch_unwind;

fn main() {
    let cpu = &Device::flex();

    let x = Tensor::<1>::from_data([1.0f64], (&cpu.clone().autodiff(), DType::F64)).require_grad();
    let slope = x.grad(&(x.clone() / 3.0).backward()).expect("it has one");
    println!("the slope of x / 3 in f64 is {}, not 0.3333333333333333", slope.into_scalar::<f64>());

    let mask = Tensor::<1, Bool>::from_data([true, false], cpu);
    let selected = mask.select(0, Tensor::from_data([1], cpu));
    println!("`select` of a mask has dtype {:?}, not Bool", selected.dtype());

    let (q, k) = (Tensor::full([1, 1, 1, 2], f32::NAN, cpu), Tensor::ones([1, 1, 2, 2], cpu));
    let attended = module::attention(q, k.clone(), k, None, None, Default::default());
    println!("attention of a NaN query gives {}, not NaN", attended.into_data());

    let ones = |shape| Tensor::<2>::ones(shape, (cpu, DType::F16));
    let product = ones([1, 4096]).matmul(ones([4096, 64])).mean().into_scalar::<f32>();
    println!("an f16 product of 4096 ones gives {product}, not 4096");

    let difference = catch_unwind(|| {
        let ids = Tensor::<1, Int>::from_data([1, 2], &Device::flex());
        (ids.clone().argmax(0) - ids).into_data()
    });
    println!("the argmax of integers can be used with them: {}", difference.is_ok());

    println!("a product with an empty batch should have shape [0, 2, 1]:");
    println!("{:?}", Tensor::<3>::ones([0, 2, 4], cpu).matmul(Tensor::ones([1, 4, 1], cpu)).dims());
}
