use tensor_parity::prelude::*;

#[parity_test(atol = -1e-3)]
fn graph_1(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(rtol = f64::NAN)]
fn graph_2(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(ulp = 1.5)]
fn graph_3(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(seeds = 0)]
fn graph_4(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(atol = "small")]
fn graph_5(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(atol = 1.0 - 2.0)]
fn graph_6(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(rtol = 0.0 * f64::INFINITY)]
fn graph_7(g: &Graph) -> Expr {
    g.randn("x", [1])
}

fn main() {}
