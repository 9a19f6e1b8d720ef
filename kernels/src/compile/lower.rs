//! The compiler's first step: decomposes each operation of a program into primitives, which are
//! simple steps such as maps, views, reductions and matmul.

use crate::graph::{Node, Program};
use crate::ops::{self, OpClass};
use crate::primitives::{Passes, PrimitiveGraph, PrimitiveKind};
use crate::tensor::dtype;
use crate::{Error, Result};

pub(super) fn lower(program: &Program, passes: Passes) -> Result<PrimitiveGraph> {
    let mut g = PrimitiveGraph { passes, ..PrimitiveGraph::default() };
    let mut lowered: Vec<usize> = vec![];
    for (id, node) in program.nodes().iter().enumerate() {
        g.origin = id;
        let operands = Vec::from_iter(node.operands().iter().map(|&operand| lowered[operand]));
        let result = operation(&mut g, node, &operands)?;
        if g.nodes[result].origin == id {
            // A reshape is only a view. So if the operation decomposes into steps that end in
            // reshapes, the step before them counts as its result too, and is stored in its dtype.
            let mut stored = result;
            while g.nodes[stored].origin == id {
                (g.nodes[stored].is_result, g.nodes[stored].dtype) = (true, node.dtype());
                let PrimitiveKind::Reshape = g.nodes[stored].kind else { break };
                stored = g.nodes[stored].operands[0];
            }
        }
        lowered.push(result);
    }
    for &id in program.outputs() {
        let (node, mut output) = (&program.nodes()[id], lowered[id]);
        if g.nodes[output].dtype != node.dtype() {
            g.origin = id;
            output = g.push(PrimitiveKind::Reshape, &[output], node.shape(), node.dtype());
        }
        g.outputs.push(output);
    }
    Ok(g)
}

fn operation(g: &mut PrimitiveGraph, node: &Node, operands: &[usize]) -> Result<usize> {
    if node.shape().contains(&0) && ops::class(node.op()) != OpClass::Input {
        let working = dtype::working(node.dtype());
        return Ok(g.push(PrimitiveKind::Constant(0.0), &[], node.shape(), working));
    }
    node.op().operation().lower(g, operands, node.result()).map_err(|error| {
        let name = node.name().unwrap_or(node.op().name());
        Error::new(format_args!("`{name}` ({}) {error}", node.source_line()))
    })
}
