use tensor_parity::prelude::*;

#[parity_test(kernels(takes_a_slice))]
fn graph_1(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(kernels(gives_a_vec))]
fn graph_2(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(kernels(gives_a_vec, self::gives_a_vec))]
fn graph_3(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(backends(number = 1))]
fn graph_4(g: &Graph) -> Expr {
    g.randn("x", [1])
}

fn takes_a_slice(_: &[f32]) -> HostTensor {
    unreachable!()
}

fn gives_a_vec(_: &Inputs) -> Vec<f32> {
    vec![]
}

fn main() {}
