//! Whole models from `transformers` and `timm`, traced as they are.
//!
//! `cargo test -p tensor-parity-python --test pytorch_models` needs Python with those two packages.

use tensor_parity::prelude::*;
use tensor_parity_python::Function;

fn function(expression: String) -> Function {
    Function::new("tests/pytorch_models/models.py", expression)
}

fn model(name: &str) -> Function {
    function(format!("model({name:?})"))
}

fn tokens(g: &Graph) -> Expr {
    g.sample("ids", [2, 7], Fill::indices(96))
}

fn images(g: &Graph) -> Expr {
    g.randn("images", [2, 3, 32, 32])
}

macro_rules! models {
    ($($input:ident: $($name:ident)*;)*) => {$($(
        mod $name {
            use super::*;

            const NAME: &str = stringify!($name);

            #[parity_test(variants(), backends(torch = model(NAME), inductor = model(NAME).compiled()))]
            fn whole(g: &Graph) -> Result<Vec<Expr>, Error> {
                model(NAME).trace(g, &[$input(g)])
            }

            #[test]
            fn a_weight_that_is_one_percent_off_is_caught() {
                let case = Case::with_seed(DType::F32, 0, whole);
                for share in [0.0, 0.5, 1.0] {
                    let outputs = case.outputs_of(&function(format!("with_a_weight_off({NAME:?}, {share})")));
                    let report = case.judge(&outputs.unwrap());
                    assert_eq!(report.verdict(), Verdict::Wrong, "at {share}: {report}");
                }
            }
        }
    )*)*};
}

models! {
    tokens: llama mixtral mamba gemma2 gpt2 bert t5;
    images: vit swin resnet convnext efficientnet;
}
