use tensor_parity::prelude::*;

#[parity_test(rtoll = 1e-5)]
fn graph_1(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(dtypes(f61))]
fn graph_2(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(nonfinite = forbidden)]
fn graph_3(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(fusion(fam = false))]
fn graph_4(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(variants(fused))]
fn graph_5(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(should_fail = error)]
fn graph_6(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(ulp)]
fn graph_7(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(seed = 1, seed = 2)]
fn graph_8(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(ulp = 1, rounding = once)]
fn graph_9(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(variants())]
fn graph_10(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(variants(eager(fusion(fma))))]
fn graph_11(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(stress(except(nonfinit)))]
fn graph_12(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(stress(exept(huge)))]
fn graph_13(g: &Graph) -> Expr {
    g.randn("x", [1])
}

#[parity_test(stress(only()))]
fn graph_14(g: &Graph) -> Expr {
    g.randn("x", [1])
}

fn main() {}
