//! Integer types, bit operations and fp8.

use tensor_parity::prelude::*;

/// An input with all 256 values of a one-byte dtype.
fn all_values(g: &Graph, name: &str, dtype: DType) -> Expr {
    g.input(name, HostTensor::from_vec((0..=u8::MAX).collect(), [256]).reinterpret(dtype))
}

#[parity_test(ulp = 0, layouts)]
fn short_integers(
    g: &Graph,
    #[values(DType::I8, DType::U8, DType::I32, DType::U32)] dtype: DType,
) -> Vec<Expr> {
    let [a, b] =
        ["a", "b"].map(|name| g.sample(name, [7, 41], Fill::indices(1 << 32).dtype(dtype)));
    let places = (g.arange(41) - 3).to_dtype(dtype);
    let casts = [DType::I8, DType::U8, DType::I32, DType::U32, DType::F32].map(|to| a.to_dtype(to));
    let arithmetic = [a + b, a - b, a * b, -a, a.abs(), a.maximum(b), a.lt(b), a.sum(1), a.max(1)];
    [&arithmetic[..], &casts, &[a & b, a | 9, a ^ b, !a, a << places, a >> places, a.unpack(2, 0)]]
        .concat()
}

#[parity_test(ulp = 0)]
fn bits_of_i64_and_of_masks(g: &Graph) -> Vec<Expr> {
    let a = g.sample("a", [70], Fill::indices(1 << 40)) - 2f64.powi(39);
    let (places, mask) = (g.arange(70) - 3, g.sample("mask", [70], Fill::mask(0.5)));
    vec![
        a & -256,
        a ^ places,
        a >> places,
        (a & 1) << places.minimum(52),
        !mask ^ a.gt(0) & mask | a.lt(-9),
    ]
}

/// Converts each fp8 value, each midpoint of two values, the midpoints' neighbours, and values
/// outside the format's range.
#[parity_test(ulp = 0, signed_zero)]
fn fp8_conversions(g: &Graph, #[values(DType::F8E4M3, DType::F8E5M2)] dtype: DType) -> Vec<Expr> {
    let codes = all_values(g, "codes", dtype);
    let values = codes.to_dtype(DType::F32);
    let ties = (values.narrow(0, 0, 255) + values.narrow(0, 1, 255)) * 0.5;
    let beyond =
        g.sample("beyond", [6], Fill::values([464.0, 465.0, 61439.0, 61440.0, -1e30, 1e-30]));
    let all = Expr::cat(&[values, ties, ties * 1.0000002, ties * 0.9999998, beyond], 0);
    vec![
        values,
        all.to_dtype(dtype),
        all.to_dtype(dtype).to_dtype(DType::F64),
        codes.narrow(0, 3, 9),
    ]
}

#[parity_test(dtypes(bf16, f32), stress, layouts)]
fn fp8_operands(g: &Graph) -> Vec<Expr> {
    let a = g.sample("a", [5, 48], Fill::normal(0.0, 1.0).dtype(DType::F8E4M3));
    let b = g.sample("b", [48, 7], Fill::normal(0.0, 1.0).dtype(DType::F8E5M2));
    vec![a.matmul(b), a * g.randn("x", [48]), a.max(1), (a.silu() * 3.0).to_dtype(DType::F8E4M3)]
}
