//! Checks that the Rust source that is printed for a random graph compiles and gives the same
//! graph.

#![allow(clippy::approx_constant, clippy::eq_op, reason = "the printed graphs are random")]

use tensor_parity::prelude::*;
use tensor_parity_conformance::__graphs::RandomGraph;

include!("printed.rs");

/// Pairs each seed with its function in `printed.rs`. Together those functions call nearly every
/// method of `Expr`.
macro_rules! printed {
    ($($seed:literal $function:ident)*) => { [$(($seed, $function as fn(&Graph) -> Vec<Expr>)),*] };
}

#[test]
fn printed_graphs_compile_and_give_the_same_outputs() {
    let all = printed! {
        5 graph_5
        31 graph_31
        123 graph_123
        1000011 graph_1000011
        1000019 graph_1000019
        1000023 graph_1000023
        1000028 graph_1000028
        1000068 graph_1000068
        1000077 graph_1000077
        1000082 graph_1000082
        1000159 graph_1000159
        1000190 graph_1000190
        1000192 graph_1000192
        1000202 graph_1000202
        1000225 graph_1000225
        1000229 graph_1000229
        1000236 graph_1000236
        1000262 graph_1000262
        1000293 graph_1000293
        1000326 graph_1000326
        1000344 graph_1000344
        1000360 graph_1000360
        1000366 graph_1000366
        1000368 graph_1000368
        1000388 graph_1000388
        1000409 graph_1000409
    };
    let source = String::from_iter(all.map(|(seed, _)| RandomGraph::new(seed).function()));
    assert!(source == include_str!("printed.rs"), "printed.rs should be:\n{source}");
    for (seed, function) in all {
        let graph = RandomGraph::new(seed);
        let outputs = |case: Case| {
            format!(
                "{:?}",
                Vec::from_iter(case.eager().iter().map(|y| (
                    y.dtype(),
                    y.shape().to_vec(),
                    y.to_f64_vec()
                )))
            )
        };
        assert!(
            outputs(Case::with_seed(graph.dtype, seed, function)) == outputs(graph.case()),
            "graph {seed}"
        );
    }
}
