//! Reproduces defects of rten 0.28.0. tensor-parity only writes one of the models.

use rten::{FloatOperators, Operators, Value};
use rten_tensor::Tensor;
use rten_tensor::prelude::*;
use tensor_parity::{Case, DType};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cast = Case::new(DType::F32, |g| g.randn("x", [2]).to_dtype(DType::Bool));
    let model = rten::Model::load(tensor_parity_onnx::Model::export(cast.program())?.to_bytes())?;
    let mask: Tensor<i32> =
        model.run_one(Value::from_shape([2], vec![0.3f32, -2.0])?.into(), None)?.try_into()?;
    println!("Cast of [0.3, -2] to bool gives {:?}, not [1, 1]", mask.to_vec());

    let position = Tensor::from([5.0f32; 3]).arg_max(0, true)?;
    println!("ArgMax of [5, 5, 5] gives {:?}, not [0]", position.to_vec());

    println!("a product of [2, 0] and [2, 0, 2] should give zeros:");
    println!("{:?}", Tensor::<f32>::zeros(&[2, 0]).matmul(Tensor::zeros(&[2, 0, 2]).view())?);
    Ok(())
}
