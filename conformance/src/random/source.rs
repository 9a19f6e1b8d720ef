//! Prints a graph as the Rust function that builds it.

use super::draw::Distribution;
use std::collections::BTreeMap;
use tensor_parity::graph::{
    AttentionForm, Binary, Bitwise, Composite, Node, Op, Program, Reduction, Unary, Window,
};

/// The source of a graph function called `name`. `draws` has the distribution of each input.
pub(super) fn function(
    name: &str,
    program: &Program,
    draws: &BTreeMap<String, Distribution>,
) -> String {
    let (nodes, mut is_wanted) = (program.nodes(), vec![false; program.nodes().len()]);
    program.outputs().iter().for_each(|&id| is_wanted[id] = true);
    for id in (0..nodes.len()).rev() {
        if is_wanted[id] {
            arguments(&nodes[id]).iter().for_each(|&operand| is_wanted[operand] = true);
        }
    }
    // `words` holds the text by which later nodes refer to each node: a variable or a literal.
    let (mut words, mut body, mut count) = (vec![String::new(); nodes.len()], String::new(), 0);
    for (id, node) in nodes.iter().enumerate().filter(|&(id, _)| is_wanted[id]) {
        let operands = Vec::from_iter(arguments(node).iter().map(|&operand| &*words[operand]));
        let expression = expression(program, node, &operands, draws);
        words[id] = match node.op() {
            Op::Scalar(_) | Op::Composite(Composite::Storable(_)) => expression,
            _ => {
                body += &format!("    let v{count} = {expression};\n");
                count += 1;
                format!("v{}", count - 1)
            }
        };
    }
    let outputs = Vec::from_iter(program.outputs().iter().map(|&id| &*words[id])).join(", ");
    format!("fn {name}(g: &Graph) -> Vec<Expr> {{\n{body}    vec![{outputs}]\n}}\n")
}

/// The operands that a node's `Expr` method takes. A composite's first operand is left out, since
/// it is the result of the composite's decomposition into simpler operations.
fn arguments(node: &Node) -> &[usize] {
    match node.op() {
        Op::Composite(Composite::Quantized(_)) => &[],
        Op::Composite(Composite::Storable(_)) => node.operands(),
        Op::Composite(_) => &node.operands()[1..],
        _ => node.operands(),
    }
}

/// A Rust expression for a float.
fn number(value: f64) -> String {
    match value {
        f64::INFINITY => "f64::INFINITY".into(),
        f64::NEG_INFINITY => "f64::NEG_INFINITY".into(),
        _ if value.is_nan() => "f64::NAN".into(),
        _ => format!("{value:?}"),
    }
}

/// The Rust expression that builds `node`. `operands` has the source text of each operand that its
/// `Expr` method takes.
fn expression(
    program: &Program,
    node: &Node,
    operands: &[&str],
    draws: &BTreeMap<String, Distribution>,
) -> String {
    let (shape, name, input) = (node.shape(), node.op().name(), node.name().unwrap_or_default());
    let (x, rest) = operands.split_first().map_or(("", &[][..]), |(x, rest)| (*x, rest));
    let call = |method: &str, more: &[&dyn ToString]| {
        let more = more.iter().map(|word| word.to_string());
        let all = rest.iter().map(|&word| word.to_owned()).chain(more);
        format!("{x}.{method}({})", Vec::from_iter(all).join(", "))
    };
    let infix = |sign: &str| format!("{x} {sign} {}", rest[0]);
    // The text of the optional weight and bias arguments. Only those that exist are operands.
    let optional = |[weight, bias]: [bool; 2]| {
        [(weight, rest.first()), (bias, rest.last())]
            .map(|(is_there, word)| word.filter(|_| is_there).map_or("None", |word| word))
    };
    let first = || &program.nodes()[node.operands()[0]];
    match *node.op() {
        Op::Input(_) => match draws[input] {
            Distribution::Normal(0.0, 1.0) => format!("g.randn({input:?}, {shape:?})"),
            draw => format!("g.sample({input:?}, {shape:?}, {draw})"),
        },
        Op::Scalar(value) => number(value),
        Op::Arange => format!("g.arange({})", shape[0]),
        Op::Unary(Unary::Neg) => format!("-{x}"),
        Op::Binary(Binary::Add) => infix("+"),
        Op::Binary(Binary::Sub) => infix("-"),
        Op::Binary(Binary::Mul) => infix("*"),
        Op::Binary(Binary::Div) => infix("/"),
        Op::Binary(Binary::Pow) => call("powf", &[]),
        Op::Bitwise(Bitwise::And) => infix("&"),
        Op::Bitwise(Bitwise::Or) => infix("|"),
        Op::Bitwise(Bitwise::Xor) => infix("^"),
        Op::Bitwise(Bitwise::Shl) => infix("<<"),
        Op::Bitwise(Bitwise::Shr) => infix(">>"),
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Matmul => call(name, &[]),
        Op::Where => call("where_cond", &[]),
        Op::Cast => format!("{x}.to_dtype(DType::{:?})", node.dtype()),
        Op::IndexSelect { axis }
        | Op::Gather { axis }
        | Op::Scatter { axis, .. }
        | Op::Cumsum { axis }
        | Op::Softmax { axis, .. }
        | Op::Composite(Composite::IndexAdd(axis)) => call(name, &[&axis]),
        Op::Sort { axis, descending: true, ids } => {
            format!("{x}.topk({}, {axis}).{}", shape[axis], u8::from(ids))
        }
        Op::Sort { axis, descending: false, ids } => format!("{x}.sort({axis}).{}", u8::from(ids)),
        Op::Reduce { kind: Reduction::Var { correction }, axis } => {
            call("var_keepdim", &[&axis, &correction])
        }
        Op::Reduce { axis, .. } | Op::Composite(Composite::Logsumexp(axis)) => {
            call(&format!("{name}_keepdim"), &[&axis])
        }
        Op::Norm { centered, eps, weight, bias } => match (centered, optional([weight, bias])) {
            (true, [weight, bias]) => format!("{x}.layer_norm({weight}, {bias}, {eps:?})"),
            (false, [weight, _]) => format!("{x}.rms_norm({weight}, {eps:?})"),
        },
        Op::Conv2d { window: Window { stride, padding, dilation, .. }, groups } => format!(
            "{x}.conv2d({}, {}, Conv::new().stride({stride:?}).padding({padding:?}).dilation({dilation:?}).groups({groups}))",
            rest[0],
            rest.get(1).unwrap_or(&"None")
        ),
        Op::MaxPool2d(Window { size, stride, padding, .. })
        | Op::AvgPool2d(Window { size, stride, padding, .. }) => {
            format!("{x}.{name}(Pool::new({size:?}).stride({stride:?}).padding({padding:?}))")
        }
        Op::Reshape => format!("{x}.reshape({shape:?})"),
        Op::Broadcast => format!("{x}.broadcast_as({shape:?})"),
        Op::Permute { ref order } => format!("{x}.permute({order:?})"),
        Op::Narrow { axis, start } => call(name, &[&axis, &start, &shape[axis]]),
        Op::Pad { axis, before, value } => {
            let after = shape[axis] - before - first().shape()[axis];
            call(name, &[&axis, &before, &after, &number(value)])
        }
        Op::Cat { axis } => format!("Expr::cat(&[{}], {axis})", operands.join(", ")),
        Op::Composite(Composite::Attention(form)) => {
            format!("{x}.attention({}, {}, {})", rest[0], rest[1], attention(form, rest.get(2)))
        }
        Op::Composite(Composite::GroupNorm { groups, eps, weight, bias }) => {
            format!("{x}.group_norm({groups}, {}, {eps:?})", optional([weight, bias]).join(", "))
        }
        Op::Composite(Composite::Tril(diagonal) | Composite::Triu(diagonal)) => {
            call(name, &[&diagonal])
        }
        Op::Composite(Composite::Quantized(quant)) => format!(
            "g.quantized({:?}, {shape:?}, Quant::{quant:?})",
            first().name().unwrap_or_default()
        ),
        Op::Composite(Composite::TopkUnsorted(axis)) => {
            format!("{x}.topk_unsorted({}, {axis}).1", shape[axis])
        }
        Op::Composite(Composite::FakeQuant(quant)) => format!("{x}.fake_quant(Quant::{quant:?})"),
        Op::Composite(Composite::CrossEntropy | Composite::Dequantize | Composite::Gradient) => {
            call(name, &[])
        }
        _ => unreachable!("no step makes `{name}`"),
    }
}

/// The Rust expression for an attention's options.
fn attention(form: AttentionForm, mask: Option<&&str>) -> String {
    // The keys that a query may attend to form a band around the diagonal. Any band can be written
    // as a causal window that ends at its last key.
    let band = form.most_offset.zip(form.least_offset);
    let parts = [
        form.most_offset.map(|last| format!(".causal().first_position({last})")),
        band.map(|(last, first)| format!(".window({})", last - first + 1)),
        form.softcap.map(|cap| format!(".softcap({cap:?})")),
        mask.map(|mask| format!(".mask({mask})")),
    ];
    let options = String::from_iter(parts.into_iter().flatten());
    format!("Attention::new().scale({:?}){options}", form.scale)
}
