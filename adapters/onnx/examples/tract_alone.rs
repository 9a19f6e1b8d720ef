//! Reproduces valid models that tract 0.23.10 gets wrong or cannot run. tensor-parity only writes
//! the models.

use tensor_parity::{Case, Conv, DType, Expr, Graph};
use tract_onnx::prelude::*;

type Function = fn(&Graph) -> Expr;

fn run(mut file: &[u8]) -> TractResult<TVec<TValue>> {
    let model = tract_onnx::onnx().model_for_read(&mut file)?.into_optimized()?;
    let ones = |at| {
        let shape = model.input_fact(at)?.shape.as_concrete().unwrap_or_default();
        Ok(tensor0(1f32).broadcast_scalar_to_shape(shape)?.into())
    };
    let inputs = (0..model.inputs.len()).map(ones).collect::<TractResult<_>>()?;
    model.into_runnable()?.run(inputs)
}

fn main() -> Result<(), tensor_parity::Error> {
    let models: [(&str, Function); 6] = [
        ("Expand, Concat, MatMul, which should give 6s", |g| {
            let (x, c) = (g.randn("x", [1, 2]), g.randn("c", [1, 1]).broadcast_as([1, 2]));
            Expr::cat(&[x, c, x], 1).matmul(g.randn("w", [6, 2]))
        }),
        ("Expand, MatMul", |g| {
            g.randn("w", [2, 2]).matmul(g.randn("x", [1, 2, 2]).broadcast_as([9, 2, 2]))
        }),
        ("Reshape, Conv", |g| {
            let x = g.randn("x", [1, 2]).unsqueeze(0).unsqueeze(0);
            x.conv2d(g.randn("w", [3, 1, 1, 1]), None, Conv::new().stride([2, 3]))
        }),
        ("Concat, MatMul", |g| {
            let (x, c) = (g.randn("x", [2; 4]), g.randn("c", []).broadcast_as([2; 4]));
            Expr::cat(&[x, c, x], 3).matmul(g.randn("w", [2, 2, 2, 6]).transpose(2, 3))
        }),
        ("Cast to int64, Pad", |g| g.randn("x", [2, 2]).to_dtype(DType::I64).pad(1, 2, 3, 0.0)),
        ("ReduceSum of nothing", |g| g.randn("x", [2, 0]).sum(1)),
    ];
    for (name, graph) in models {
        let file =
            tensor_parity_onnx::Model::export(Case::new(DType::F32, graph).program())?.to_bytes();
        let outcome = std::panic::catch_unwind(|| run(&file).map_err(|error| format!("{error:#}")));
        println!("{name}: {:.300}\n", format!("{:?}", outcome.map_err(|_| "it panics")));
    }
    Ok(())
}
