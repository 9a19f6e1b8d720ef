//! FlagGems' Triton operators, forward and backward, against PyTorch's own.
//!
//! It needs Python with `flag-gems`, and `GEMS_VENDOR=nvidia`. With no GPU, put `cargo parity emulate` before
//! `cargo test`. docs/results/emulated-projects.md explains the tests that fail.

use tensor_parity::prelude::*;
use tensor_parity_python::Function;

fn function(name: &str, is_flag_gems: u8) -> Function {
    Function::new(
        "tests/libraries/gems_operators.py",
        format!("operator({name:?}, {is_flag_gems})"),
    )
}

fn matrix(g: &Graph, n: usize) -> Vec<Expr> {
    vec![g.randn("x", [5, n])]
}

fn matrices(g: &Graph, n: usize) -> Vec<Expr> {
    vec![g.randn("x", [5, n]), g.randn("y", [5, n])]
}

fn images(g: &Graph, n: usize) -> Vec<Expr> {
    vec![g.randn("x", [2, 6, 5, n.isqrt()])]
}

fn indexed(g: &Graph, n: usize) -> Vec<Expr> {
    vec![g.randn("x", [5, n]), g.sample("ids", [5], Fill::indices(n))]
}

macro_rules! operators {
    ($($inputs:ident: $($name:ident)*;)*) => {$($(
        #[parity_test(dtypes(f32, bf16), variants(), fast_math, nondeterministic, backends(
            gems = function(stringify!($name), 1).cuda(),
            stressed(stress(except(nonfinite, huge, tiny, subnormal))) = function(stringify!($name), 1).cuda(),
        ))]
        fn $name(g: &Graph, #[values(33, 1030)] n: usize) -> Result<Vec<Expr>, Error> {
            function(stringify!($name), 0).trace(g, &$inputs(g, n))
        }
    )*)*};
}

operators! {
    matrix:
        abs acos atan arcsinh celu ceil clamp clamp_min cos cosh elu erf exp exp2 expm1 floor gelu gelu_tanh
        hardsigmoid hardswish isfinite log log10 log1p log_sigmoid logit nan_to_num neg pow reciprocal relu
        relu6 round rsqrt selu sigmoid silu sin sinh softplus softshrink sqrt square tanh threshold amax
        aminmax any all argmax argmin count_nonzero cummax cummin cumsum log_softmax max min mean prod softmax
        inner_softmax sort std sum topk trace var var_mean vector_norm diag diag_embed flip pad reflection_pad
        replication_pad repeat repeat_interleave roll tile tril triu;
    matrices:
        add addcmul addcdiv atan2 cat copysign div dot floor_divide fmin glu hypot lerp logaddexp masked_fill
        maximum minimum mse_loss mul mv remainder stack sub select layer_norm rms_norm weight_norm prelu;
    images:
        avg_pool max_pool batch_norm group_norm upsample_nearest upsample_linear;
    indexed:
        embedding gather index index_add index_select nll_loss scatter_add;
}
