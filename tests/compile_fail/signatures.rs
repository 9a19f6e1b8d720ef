use tensor_parity::prelude::*;

#[parity_test]
fn no_graph() -> Expr {
    unreachable!()
}

#[parity_test]
fn wrong_graph(_: &str) -> Expr {
    unreachable!()
}

#[parity_test]
fn no_result(_: &Graph) {}

#[parity_test]
fn wrong_result(_: &Graph) -> f32 {
    1.0
}

#[parity_test]
fn no_values(g: &Graph, n: usize) -> Expr {
    g.randn("x", [n])
}

#[parity_test]
fn one_name(g: &Graph, #[values(1000, 1_000)] n: usize) -> Expr {
    g.randn("x", [n])
}

#[parity_test]
fn open_range(g: &Graph, #[dim(1..)] n: usize) -> Expr {
    g.randn("x", [n])
}

#[parity_test]
async fn asynchronous(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_check]
fn check_without_result(_: &Run) -> bool {
    true
}

fn main() {}
