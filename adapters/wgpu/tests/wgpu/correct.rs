//! Correct shaders that between them use each way to bind a buffer.

use crate::{shader, x_and_y};
use tensor_parity::prelude::*;
use tensor_parity_wgpu::Shader;

type Outputs = Result<Vec<HostTensor>, Error>;

const SOFTMAX: &str = include_str!("softmax.wgsl");

#[parity_test(stress(except(nonfinite)), variants(), kernels(by_rows, unscaled(should_fail = wrong)))]
fn softmax(g: &Graph, #[dim(2..=257)] n: usize) -> Expr {
    (g.randn("x", [3, n]) * 0.5).softmax(-1)
}

#[parity_test(variants(), kernels(as_windows_saves_it))]
fn one_softmax(g: &Graph) -> Expr {
    softmax(g, 99)
}

fn rows(source: &str, inputs: &Inputs) -> Shader {
    let [rows, width] = [0, 1].map(|axis| inputs["x"].shape()[axis] as u32);
    Shader::new(source, "main")
        .workgroups([rows, 1, 1])
        .input("x")
        .output(0)
        .uniform(&[rows, width])
}

fn by_rows(inputs: &Inputs) -> Outputs {
    rows(SOFTMAX, inputs).constant("THREADS", 32).constant("SCALE", 0.5).run(inputs)
}

fn as_windows_saves_it(inputs: &Inputs) -> Outputs {
    rows(&format!("\u{feff}{}", SOFTMAX.replace('\n', "\r\n")), inputs)
        .constant("7", 0.5)
        .run(inputs)
}

fn unscaled(inputs: &Inputs) -> Outputs {
    rows(SOFTMAX, inputs).run(inputs)
}

#[parity_test(dtypes(f16), variants(), kernels(in_f16))]
fn sigmoid(g: &Graph, #[values(1, 63)] n: usize) -> Expr {
    g.randn("x", [n]).sigmoid()
}

fn in_f16(inputs: &Inputs) -> Outputs {
    let body = "if i < arrayLength(&y) { y[i] = 1 / (1 + exp(-x[i])); }";
    shader(&x_and_y("f16", "f16"), body).input("x").output(0).run(inputs)
}

#[parity_test(dtypes(bf16), ulp = 0, variants(), kernels(on_packed_pairs))]
fn neg(g: &Graph) -> Expr {
    -g.randn("x", [33])
}

fn on_packed_pairs(inputs: &Inputs) -> Outputs {
    let body = "if i < arrayLength(&y) { y[i] = x[i] ^ 0x80008000u; }";
    shader(&x_and_y("u32", "u32"), body).input("x").output(0).run(inputs)
}

#[parity_test(variants(), kernels(in_two_dispatches))]
fn centered(g: &Graph) -> Expr {
    let x = g.randn("x", [40]);
    x - x.mean_keepdim(0)
}

fn in_two_dispatches(inputs: &Inputs) -> Outputs {
    let buffers = x_and_y("f32", "f32");
    let sum = shader(
        &buffers,
        "if i == 0 { for (var k = 0u; k < arrayLength(&x); k++) { y[0] += x[k]; } }",
    );
    let shift = shader(&buffers, "if i < arrayLength(&y) { y[i] -= x[0] / 40; }");
    sum.input("x")
        .zeroed_scratch("sum", 1, DType::F32)
        .then(shift.scratch("sum", 1, DType::F32).in_place("x", 0))
        .run(inputs)
}

#[test]
fn another_entry_point_may_have_more_bindings() {
    let other = "@group(0) @binding(2) var<uniform> n: u32; @compute @workgroup_size(1) fn other() { for (var k = 0u; k < n; k++) { y[k] = 0; } }";
    let first = shader(
        &(x_and_y("f32", "f32") + other),
        "for (var k = i; k < 50; k += 64) { y[k] = x[k] * 2; }",
    );
    let report = crate::doubling(first.input("x").output(0));
    assert!(report.passed(), "{report}");
}

#[parity_test(variants(), kernels(with_words))]
fn indices_and_masks(g: &Graph) -> (Expr, Expr) {
    let (ids, mask) =
        (g.sample("ids", [9], Fill::indices(50)), g.sample("mask", [9], Fill::mask(0.5)));
    (mask.where_cond(ids, -3), ids.gt(20))
}

fn with_words(inputs: &Inputs) -> Outputs {
    let buffers = "
        @group(0) @binding(0) var<storage> ids: array<i32>;
        @group(0) @binding(1) var<storage> mask: array<u32>;
        @group(0) @binding(2) var<storage, read_write> large: array<u32>;
        @group(0) @binding(3) var<storage, read_write> chosen: array<i32>;";
    let body =
        "if i < 9 { chosen[i] = select(-3, ids[i], mask[i] == 1); large[i] = u32(ids[i] > 20); }";
    shader(buffers, body).input("ids").input("mask").output(1).output(0).run(inputs)
}

#[parity_test(layouts, ulp = 0, variants(), kernels(by_strides))]
fn copy(g: &Graph) -> Expr {
    g.randn("x", [5, 7]) * 1.0
}

fn by_strides(inputs: &Inputs) -> Outputs {
    let buffers = x_and_y("f32", "f32")
        + "struct Table { first: u32, rest: array<u32> } @group(0) @binding(2) var<storage> strides: Table;";
    let body = "if i < 35 { y[i] = x[i / 7 * strides.first + i % 7 * strides.rest[arrayLength(&strides.rest) - 1]]; }";
    let strides = Vec::from_iter(
        inputs["x"].strides().iter().flat_map(|&stride| (stride as u32).to_ne_bytes()),
    );
    shader(&buffers, body).input("x").output(0).bytes(strides).run(inputs)
}

#[parity_test(variants(), kernels(from_blocks))]
fn dequantised(g: &Graph) -> Expr {
    g.quantized("x", [1, 64], Quant::Q8_0)
}

fn from_blocks(inputs: &Inputs) -> Outputs {
    let buffers = x_and_y("u32", "f32")
        + "fn bits(byte: u32) -> u32 { return x[byte / 4] >> (byte % 4 * 8); }";
    let body = "let block = i / 32 * 34; y[i] = unpack2x16float(bits(block)).x * f32(extractBits(i32(bits(block + 2 + i % 32)), 0u, 8u));";
    shader(&buffers, body).input("x").output(0).run(inputs)
}
