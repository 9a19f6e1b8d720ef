//! Errors for gradients that do not exist, and forward values that are saved for a backward kernel.

use crate::cases::{case, panic_of};
use tensor_parity::prelude::*;

#[test]
fn a_gradient_that_does_not_exist_is_refused_with_the_reason() {
    let error = |graph: fn(&Graph, Expr) -> Expr| {
        panic_of(|| case(DType::F32, |g| graph(g, g.randn("x", [4]))))
    };
    assert!(
        error(|g, x| g.randn("y", [4]).grad(x, 1.0))
            .contains("is not computed from `x` (tests/api/gradients.rs")
    );
    assert!(
        error(|_, x| x.gt(0).to_dtype(DType::F32).grad(x, 1.0))
            .contains("only through integers, masks and `detach`")
    );
    assert!(
        error(|_, x| x.argmax(0).grad(x, 1.0)).contains("is i64, and only floats have gradients")
    );
    assert!(
        error(|_, x| x.map("cbrt", f64::cbrt).exp().grad(x, 1.0))
            .contains("grad: `cbrt` (tests/api/gradients.rs")
    );
    assert!(error(|g, x| x.exp().grad(x, g.randn("dy", [1]))).contains("dy has shape [1]"));
}

#[test]
fn a_closure_beside_the_way_is_no_obstacle_and_the_nodes_have_the_users_line() {
    let case = case(DType::F32, |g| {
        let (x, w) = (g.randn("x", [4]), g.randn("w", [4]).map("cbrt", f64::cbrt));
        ((x.silu() * w).layer_norm(None, None, 1e-5).grad(x, w), (x * w).grad(x, 1.0), w)
    });
    assert_eq!(case.eager()[1], case.eager()[2]);
    assert!(case.program().nodes().iter().all(|node| node.location().file() == file!()));
}

#[test]
fn clamp_passes_all_of_the_gradient_at_a_bound_and_none_at_nan() {
    let case = case(DType::F32, |g| {
        let x = g.sample("x", [6], Fill::values([0.0, 1.0, 2.0, 3.0, 4.0, f64::NAN]));
        let [low, high] = [("low", 1.0), ("high", 3.0)]
            .map(|(name, value)| g.sample(name, [6], Fill::constant(value)));
        let of_x =
            [x.clamp(1.0, 3.0), x.clamp(low, 3.0), x.clamp(1.0, high)].map(|y| y.grad(x, 1.0));
        [&of_x[..], &x.clamp(low, high).grads(&[x, low, high], 1.0)].concat()
    });
    let found = Vec::from_iter(case.eager().iter().map(HostTensor::to_f64_vec));
    assert_eq!(found[..4], [[0.0, 1.0, 1.0, 1.0, 0.0, 0.0]; 4]);
    assert_eq!(found[4..], [[1.0, 0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 1.0, 0.0]]);
    assert!(case.run(&tensor_parity::Fused::cpu(), &rule!()).passed());
}

fn from_saved_output(inputs: &Inputs) -> HostTensor {
    let (y, dy) = (&inputs["y"], inputs["dy"].to_f32_vec());
    HostTensor::from_f32(
        y.to_f32_vec().iter().zip(dy).map(|(y, dy)| dy * (1.0 - y * y)).collect(),
        y.shape(),
        y.dtype(),
    )
}

#[parity_test(
    dtypes(bf16, f32),
    stress,
    layouts,
    batch_size_invariant(x, dy),
    variants(),
    kernels(from_saved_output)
)]
fn a_saved_value_follows_the_inputs(g: &Graph) -> Expr {
    let x = g.randn("x", [3, 50]);
    x.tanh().save_as("y");
    x.tanh().grad(x, g.randn("dy", [3, 50]))
}

#[test]
fn a_saved_value_needs_a_name_of_its_own() {
    let error = panic_of(|| {
        case(DType::F32, |g| {
            let x = g.randn("x", [4]);
            x.exp().save_as("x");
            x
        })
    });
    assert!(error.contains("already named \"x\""), "{error}");
}

#[test]
fn no_gradient_flows_through_detach() {
    let case = case(DType::F32, |g| {
        let x = g.randn("x", [4]);
        (x * x.detach()).grad(x, g.full([4], 1.0, DType::F32))
    });
    assert_eq!(case.eager()[0], case.inputs()["x"]);
}
