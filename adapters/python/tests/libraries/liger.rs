//! Liger Kernel's Triton operators, forward and backward, against their plain PyTorch formulas.
//!
//! It needs Python with `liger-kernel`. With no GPU, run it as `cargo parity emulate cargo test -p
//! tensor-parity-python --test liger`. All tests then share one Python process.

mod planted;

use tensor_parity::Rule;
use tensor_parity::prelude::*;
use tensor_parity_python::Function;

fn function(name: &str, is_liger: u8) -> Function {
    Function::new("tests/libraries/liger_operators.py", format!("operator({name:?}, {is_liger})"))
}

/// An operator's name, its graph for a size, and its rule.
type Operator = (&'static str, fn(&Graph, usize) -> Result<Vec<Expr>, Error>, fn() -> Rule);

/// Each operator has the shapes of its float inputs, and perhaps a number of indices below a bound.
macro_rules! operators {
    ($n:ident; $($name:ident $(($option:ident = $value:ident))?: $($shape:expr),+ $(=> $count:tt below $bound:expr)?;)*) => {$(
        #[parity_test(dtypes(f32, bf16), variants(), fast_math, nondeterministic, $($option = $value,)? backends(
            liger = function(stringify!($name), 1).cuda(),
            stressed(stress(except(nonfinite, huge, tiny, subnormal))) = function(stringify!($name), 1).cuda(),
        ))]
        fn $name(g: &Graph, #[values(33, 128)] $n: usize) -> Result<Vec<Expr>, Error> {
            let shapes: &[&[usize]] = &[$(&$shape),+];
            let floats = Vec::from_iter(shapes.iter().enumerate().map(|(at, shape)| g.randn(&format!("x{at}"), shape)));
            let inputs = [floats $(, vec![g.sample("ids", [$count], Fill::indices($bound))])?].concat();
            function(stringify!($name), 0).trace(g, &inputs)
        }
    )*
        const OPERATORS: &[Operator] = &[$((stringify!($name), $name, || rule!(fast_math, nondeterministic $(, $option = $value)?))),*];
    };
}

operators! { n;
    softmax: [5, n];
    sparsemax: [5, n];
    relu_squared: [5, n];
    swiglu: [5, n], [5, n];
    fused_gate_up: [5, n], [5, n];
    geglu: [5, n], [5, n];
    dyt: [5, n], [1], [n], [n];
    rms_norm: [5, n], [n];
    add_rms_norm: [5, n], [5, n], [n];
    modulated_rms_norm: [5, n], [n], [n], [n];
    poly_norm: [5, n], [3], [];
    layer_norm: [5, n], [n], [n];
    group_norm: [3, 4, n], [4], [4];
    embedding: [9, n] => 5 below 9;
    rope: [1, 3, 5, 2 * n], [1, 1, 5, 2 * n], [1, 5, n];
    multimodal_rope: [1, 3, 5, 2 * n], [1, 1, 5, 2 * n], [3, 1, 5, n];
    strided_rope: [5, 1, 3, 2 * n], [5, 1, 1, 2 * n], [5, n];
    llama4_rope: [1, 5, 3, 2 * n], [1, 5, 1, 2 * n], [5, n];
    cross_entropy: [5, n] => 5 below n;
    linear_cross_entropy: [5, 4], [n, 4] => 5 below n;
    cross_entropy_and_distance: [5, n], [5, n] => 5 below n;
    scaled_cross_entropy: [5, 4], [n, 4] => 5 below n;
    parallel_cross_entropy: [5, n] => 5 below n;
    policy_loss: [6, n], [5] => 5 below n;
    centred_score: [5, 4], [n, 4] => 5 below n;
    kl_div: [5, n], [5, n];
    linear_kl_div: [5, 4], [n, 4], [5, n];
    jsd: [5, n], [5, n];
    linear_jsd: [5, 4], [n, 4], [5, 4], [n, 4];
    tvd: [5, n], [5, n];
    multi_token_attention: [1, 2, n / 4, n / 4], [2, 2, 3, 3];
    neighbourhood_attention(matmul = tf32): [1, 1, n / 2, 16], [1, 1, n / 2, 16], [1, 1, n / 2, 16];
    attention_residuals: [3, 1, 5, n], [n], [n];
    mhc_coefficients(matmul = tf32): [1, 5, 2, n], [2 * n, 8], [8], [3];
    mhc_pre: [1, 5, 2, n], [1, 5, 2];
    mhc_post: [1, 5, 2, n], [1, 5, n], [1, 5, 2], [1, 5, 2, 2];
    mlp(matmul = tf32): [1, n, 16], [32, 16], [32, 16], [16, 32];
    tiled_mlp: [5, n];
    experts(matmul = tf32): [n, 16], [4, 32, 16], [4, 16, 16], [n, 2];
}
