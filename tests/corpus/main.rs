//! Checks for false alarms: every built-in variant must pass on every graph of the short corpus,
//! over many seeds and at a large size.

mod graphs;

use tensor_parity::prelude::*;

fn corpus_graph(g: &Graph, at: usize, scale: usize) -> Expr {
    graphs::graph(
        graphs::NAMES[at],
        &|name, shape, fill| g.sample(name, shape, fill),
        scale,
        g.seed(),
    )
    .unwrap()
}

#[parity_test(dtypes(f32, f16, bf16), seeds = 200)]
#[ignore = "takes minutes; .ci/run runs it"]
fn over_200_seeds(
    g: &Graph,
    #[values(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16)] graph: usize,
) -> Expr {
    corpus_graph(g, graph, 1)
}

/// Scales each graph to an output of 4M elements. If its input would then exceed 17M elements, as
/// for the sums, the input sets the scale instead.
#[parity_test(dtypes(f32, f16, bf16))]
#[ignore = "takes minutes; .ci/run runs it"]
fn at_4m_elements(
    g: &Graph,
    #[values(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16)] graph: usize,
) -> Expr {
    let small = Case::new(g.dtype(), |g| corpus_graph(g, graph, 1));
    let largest_input = small.inputs().iter().next().map_or(1, |(_, input)| input.len());
    corpus_graph(
        g,
        graph,
        (1usize << 22).div_ceil(small.eager()[0].len()).min(17_000_000 / largest_input),
    )
}
