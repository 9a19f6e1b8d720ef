//! A transformer block with real weights: the first block of distilgpt2, on the embeddings of 32
//! tokens.
//!
//! Download `model.safetensors` of distilbert/distilgpt2 from huggingface.co, and pass its folder:
//!
//! `DISTILGPT2=FOLDER cargo test --example transformer_block -- --ignored --show-output`
//!
//! The graph uses the exact GELU, so that the tanh approximation can serve as a subtle bug.

use tensor_parity::prelude::*;

const TOKENS: usize = 32;
const WIDTH: usize = 768;
const HEADS: usize = 12;

/// A deliberate bug, which the tests must catch.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    TanhGelu,
    /// The last matmul leaves out the last 8 of its 3072 terms.
    DroppedTail,
}

/// Builds the block, with `fault` in it. `input` looks up each input by name.
fn block(input: &dyn Fn(&str) -> Expr, fault: Fault) -> Expr {
    let parameters =
        |name: &str| (input(&format!("{name}.weight")), input(&format!("{name}.bias")));
    let norm = |x: Expr, name| {
        let (weight, bias) = parameters(name);
        x.layer_norm(weight, bias, 1e-5)
    };
    let linear = |x: Expr, name| {
        let (weight, bias) = parameters(name);
        (x.matmul(weight.narrow(0, 0, x.dim(-1))) + bias).named(name)
    };
    let x = input("x");
    let qkv = linear(norm(x, "ln_1"), "attn.c_attn");
    let [q, k, v] = [0, 1, 2].map(|at| {
        qkv.narrow(1, at * WIDTH, WIDTH).reshape([TOKENS, HEADS, WIDTH / HEADS]).transpose(0, 1)
    });
    let weights = (q.matmul(k.transpose(1, 2)) / 8.0 + input("mask")).softmax(-1);
    let x = x + linear(weights.matmul(v).transpose(0, 1).flatten(1), "attn.c_proj");
    let hidden = linear(norm(x, "ln_2"), "mlp.c_fc");
    let hidden = if fault == Fault::TanhGelu { hidden.gelu_tanh() } else { hidden.gelu() };
    x + linear(
        hidden.narrow(1, 0, 4 * WIDTH - if fault == Fault::DroppedTail { 8 } else { 0 }),
        "mlp.c_proj",
    )
}

fn load(name: &str) -> HostTensor {
    let folder = std::env::var("DISTILGPT2")
        .expect("DISTILGPT2 names the folder of distilgpt2's model.safetensors");
    HostTensor::load_named(format!("{folder}/model.safetensors"), &format!("transformer.{name}"))
        .unwrap()
}

fn embeddings() -> HostTensor {
    let (words, positions) = (load("wte.weight"), load("wpe.weight"));
    // Use every seventh token ID from 262 on, where the most common words are.
    let word = |at: usize| words.as_slice::<f32>()[(262 + 7 * (at / WIDTH)) * WIDTH + at % WIDTH];
    HostTensor::from_vec(
        (0..TOKENS * WIDTH).map(|at| word(at) + positions.as_slice::<f32>()[at]).collect(),
        [TOKENS, WIDTH],
    )
}

/// The built-in variants pass, and the kernel that drops 8 terms of a matmul fails in every dtype.
#[parity_test(dtypes(f32, f16, bf16), kernels(dropped_tail(should_fail = wrong)))]
#[ignore = "needs distilgpt2's weights in the folder DISTILGPT2"]
fn distilgpt2(g: &Graph) -> Expr {
    let causal: Vec<f64> = (0..TOKENS * TOKENS)
        .map(|at| if at % TOKENS > at / TOKENS { f64::NEG_INFINITY } else { 0.0 })
        .collect();
    let input = |name: &str| {
        let values = match name {
            "mask" => return g.sample(name, [TOKENS, TOKENS], Fill::values(&causal)),
            "x" => embeddings(),
            _ => load(&format!("h.0.{name}")),
        };
        g.input(name, HostTensor::from_f32(values.to_f32_vec(), values.shape(), g.dtype()))
    };
    block(&input, Fault::None)
}

/// The two GELUs differ by less than 16-bit rounding does, so only an f32 test can tell them apart.
#[parity_test(variants(), kernels(tanh_gelu), should_fail = wrong)]
#[ignore = "needs distilgpt2's weights in the folder DISTILGPT2"]
fn in_f32(g: &Graph) -> Expr {
    distilgpt2(g)
}

/// Stands in for a faulty kernel by running the block eagerly with `fault` in it.
fn planted(inputs: &Inputs, fault: Fault) -> Vec<HostTensor> {
    Case::new(inputs["x"].dtype(), |g| block(&|name| g.input(name, inputs[name].clone()), fault))
        .eager()
        .to_vec()
}

fn tanh_gelu(inputs: &Inputs) -> Vec<HostTensor> {
    planted(inputs, Fault::TanhGelu)
}

fn dropped_tail(inputs: &Inputs) -> Vec<HostTensor> {
    planted(inputs, Fault::DroppedTail)
}

/// Checks that the budget is tight on a real model. Headroom is the factor by which a variant's
/// errors could grow before it fails.
#[test]
#[ignore = "needs distilgpt2's weights in the folder DISTILGPT2"]
fn width_of_the_budget() {
    use tensor_parity::{Eager, Fused};
    /// Some headroom is expected, since the budget allows for a worse order of summation than
    /// either variant uses.
    const MOST_HEADROOM: f64 = 8.0;
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let case = Case::new(dtype, distilgpt2);
        for (name, backend) in [("eager", &Eager as &dyn Backend), ("fused_cpu", &Fused::cpu())] {
            let report = case.run(backend, &rule!());
            println!("{dtype} {name}: {report}");
            assert!(report.passed() && report.headroom() < Some(MOST_HEADROOM), "{report}");
        }
    }
}

fn main() {
    println!("The top of examples/transformer_block.rs says how to run its tests.");
}
