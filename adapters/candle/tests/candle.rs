//! Operations that candle computes correctly, errors for what it does not support, and conversions
//! to and from its tensors.

use tensor_parity::prelude::*;
use tensor_parity_candle::candle_core::{Device, Tensor};
use tensor_parity_candle::{Candle, from_candle, to_candle};

type Outcome = Result<HostTensor, Box<dyn std::error::Error>>;

#[parity_test(dtypes(f16, bf16, f32), layouts, variants(), backends(candle = Candle::cpu()))]
fn rms_norm(g: &Graph) -> Expr {
    g.randn("x", [4, 4096]).rms_norm(g.randn("w", [4096]), 1e-5)
}

#[parity_test(dtypes(bf16, f32), layouts, variants(), backends(candle = Candle::cpu()))]
fn matmul(g: &Graph) -> Expr {
    g.randn("a", [2, 3, 4096]).matmul(g.randn("b", [4096, 16]))
}

#[parity_test(dtypes(f16, bf16, f32), variants(), backends(candle = Candle::cpu()), kernels(fused_rope))]
fn rope(g: &Graph) -> Expr {
    let q = g.randn("q", [2, 3, 5, 8]);
    let [cos, sin] = ["cos", "sin"].map(|name| Expr::cat(&[g.randn(name, [5, 4]); 2], -1));
    q * cos + Expr::cat(&[-q.narrow(-1, 4, 4), q.narrow(-1, 0, 4)], -1) * sin
}

/// One of candle's custom operations, tested in the way that users would test their own.
fn fused_rope(inputs: &Inputs) -> Outcome {
    let [q, cos, sin] = ["q", "cos", "sin"].map(|name| to_candle(&inputs[name], &Device::Cpu));
    Ok(from_candle(&candle_nn::rotary_emb::rope(&q?, &cos?, &sin?)?)?)
}

#[parity_test(layouts, ulp = 0, variants(), kernels(through_a_view))]
fn views(g: &Graph, #[values(1, 2, 3, 4)] rank: usize, #[dim(1..=3)] n: usize) -> Expr {
    g.randn("x", &[2, n, 1, 5][4 - rank..])
}

fn through_a_view(inputs: &Inputs) -> Outcome {
    let (x, view) = (&inputs["x"], to_candle(&inputs["x"], &Device::Cpu)?);
    assert_eq!(view.layout().start_offset(), x.offset());
    for axis in (0..x.shape().len()).filter(|&axis| x.shape()[axis] > 1) {
        assert_eq!(view.stride()[axis], x.strides()[axis], "{:?}", view.layout());
    }
    Ok(from_candle(&view)?)
}

#[test]
fn masks_and_indices_convert_and_other_bytes_do_not() {
    let mask = HostTensor::from_vec(vec![true, false], [2]);
    assert_eq!(from_candle(&to_candle(&mask, &Device::Cpu).unwrap()).unwrap(), mask);
    let indices = Tensor::new(&[7u32, 1], &Device::Cpu).unwrap();
    assert_eq!(from_candle(&indices).unwrap(), HostTensor::from_vec(vec![7i64, 1], [2]));
    let bytes = Tensor::new(&[7u8], &Device::Cpu).unwrap();
    assert!(from_candle(&bytes).unwrap_err().to_string().contains("holds 7"));
}

#[test]
fn what_candle_lacks_is_an_error_with_its_own_words() {
    let error = |dtype, graph: fn(&Graph) -> Expr| {
        Case::new(dtype, graph).outputs_of(&Candle::cpu()).unwrap_err().to_string()
    };
    let norm = error(DType::F64, |g| g.randn("x", [2, 8]).rms_norm(None, 1e-5));
    assert!(norm.contains("`rms_norm` in f64") && norm.contains("unsupported dtype"), "{norm}");
    let strides = error(DType::F32, |g| {
        g.randn("x", [1, 1, 5, 5]).conv2d(
            g.randn("w", [1, 1, 2, 2]),
            None,
            Conv::new().stride([1, 2]),
        )
    });
    assert!(strides.contains("the same stride"), "{strides}");
}
