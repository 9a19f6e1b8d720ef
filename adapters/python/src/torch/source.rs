//! Writes a graph as the Python function that a PyTorch user would write.

use super::expression::{TorchExpression, is_native};
use tensor_parity::Error;
use tensor_parity::graph::{Composite, Op, Program};

/// The source of the Python function `graph`. Node `n` is the variable `vn`, so that no name from
/// the user ends up in code.
pub(super) fn function(program: &Program) -> Result<String, Error> {
    let (nodes, needed) = (program.nodes(), program.needed(is_native));
    let inputs = (0..nodes.len()).filter(|&id| matches!(nodes[id].op(), Op::Input(_)));
    let variables =
        |ids: &[usize]| Vec::from_iter(ids.iter().map(|id| format!("v{id}"))).join(", ");
    let body = FunctionBody { program, needed: &needed }.statements(&needed, "    ")?;
    let (inputs, outputs) = (variables(&Vec::from_iter(inputs)), variables(program.outputs()));
    Ok(format!("def graph({inputs}):\n{body}    return [{outputs}]\n"))
}

struct FunctionBody<'a> {
    program: &'a Program,
    /// For each node of the graph, whether PyTorch has to compute it. The inner steps of an
    /// operation that PyTorch runs as a whole are not needed.
    needed: &'a [bool],
}

impl FunctionBody<'_> {
    /// A Python assignment for each node that is set in `is_wanted`. Inputs and scalars need none.
    fn statements(&self, is_wanted: &[bool], indent: &str) -> Result<String, Error> {
        let mut text = String::new();
        let nodes = self.program.nodes().iter().enumerate();
        for (id, node) in nodes.filter(|&(id, _)| is_wanted.get(id) == Some(&true)) {
            let expression = match (node.op(), node.operands()) {
                (Op::Input(_) | Op::Scalar(_), _) => continue,
                // Use PyTorch's own autograd, through `torch.func.vjp`, which `torch.compile` can
                // trace.
                (Op::Composite(Composite::Gradient), &[_, y, x, dy]) => {
                    let forward = self.statements(&self.between(x, y), &format!("{indent}    "))?;
                    text +=
                        &format!("{indent}def f{id}(v{x}):\n{forward}{indent}    return v{y}\n");
                    Some(format!("torch.func.vjp(f{id}, v{x})[1](v{dy})[0]"))
                }
                _ => TorchExpression { program: self.program, node }.expression(),
            };
            let Some(expression) = expression else {
                let (name, location) = (node.op().name(), node.source_line());
                return Err(Error::new(format!("PyTorch has no `{name}` ({location})")));
            };
            text += &format!("{indent}v{id} = {expression}\n");
        }
        Ok(text)
    }

    /// For each node up to `y`, whether it is needed and depends on `x`. Those nodes form the
    /// forward function that is differentiated.
    fn between(&self, x: usize, y: usize) -> Vec<bool> {
        let mut is_reached = vec![false; y + 1];
        for (id, node) in self.program.nodes()[..=y].iter().enumerate().skip(x + 1) {
            is_reached[id] = self.needed[id]
                && node.operands().iter().any(|&operand| operand == x || is_reached[operand]);
        }
        is_reached
    }
}
