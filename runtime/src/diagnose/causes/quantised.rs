//! Diagnoses faults that are specific to quantised kernels: misread blocks, scales and zero points,
//! and activations that the kernel quantises although the graph does not.

use super::search::{CauseSearch, explains};
use crate::host::unwind::caught;
use crate::report::number::operation;
use crate::report::{Cause, Row};
use crate::{Case, DType, Expr, HostTensor, Packed, Quant};
use tensor_parity_kernels::Result;
use tensor_parity_kernels::faults::Residual;
use tensor_parity_kernels::graph::Program;
use tensor_parity_kernels::ops::{self, Composite, Op, OpClass};
use tensor_parity_kernels::tensor::quant::DecodingFault::{
    BlockScale, GroupScale, InterleavedNibbles, Minimums, SwappedNibbles, ZeroPoint,
};
use tensor_parity_kernels::tensor::quant::{DecodingFault, misread};
use tensor_parity_kernels::tensor::{dtype, raw, shape};

/// A simulated quantisation fault is named as the cause if it leaves at most this fraction of the
/// kernel's squared error unexplained. The limit cannot be lower, since the kernel may also round
/// its block sums, or round a value halfway between two codes the other way.
const MAX_RESIDUAL: f64 = 0.05;
/// The report hints that a kernel may quantise its activations only if the kernel's mean squared
/// error is at most this many times the error that quantising them causes.
const SIMILAR_SIZE: f64 = 8.0;
/// Faults are simulated in at most this many quantised tensors, the last in the graph, since each
/// fault costs a run of the graph.
const MAX_SITES: usize = 4;

type Quantiser = fn(Expr) -> Expr;

/// The usual ways to quantise activations: the code to suggest to the user, and its implementation.
const QUANTISERS: [(&str, Quantiser); 5] = [
    ("`x.fake_quant(Quant::Q8_1)`, or `Q8_0` if it keeps no sums", |x| x.fake_quant(Quant::Q8_1)),
    ("`x.fake_quant(Quant::Q8_K)`", |x| x.fake_quant(Quant::Q8_K)),
    ("`x.quantize(s, 0, DType::I8).dequantize(s, 0)`, with `s` each row's absmax over 127", |x| {
        scaled(x, x.abs().max_keepdim(-1) / 127.0, DType::I8)
    }),
    (
        "`x.quantize(s, 0, DType::F8E4M3).dequantize(s, 0)`, with `s` each row's absmax over 448",
        |x| scaled(x, x.abs().max_keepdim(-1) / 448.0, DType::F8E4M3),
    ),
    ("`x.quantize(s, 0, DType::F8E4M3).dequantize(s, 0)`, with `s` the absmax over 448", |x| {
        scaled(x, x.abs().flatten(0).max(0) / 448.0, DType::F8E4M3)
    }),
];

/// Quantises `x` to `dtype` with this scale and no zero point, and dequantises it again.
fn scaled(x: Expr, scale: Expr, dtype: DType) -> Expr {
    x.quantize(scale, 0, dtype).dequantize(scale, 0)
}

/// Simulates the usual mistakes of quantised kernels, and returns the report's `cause` row if one
/// reproduces the kernel's error. Otherwise it may return a hint as a `next` row.
pub(super) fn explain(search: &CauseSearch<'_>) -> Result<Option<Row>> {
    let nodes = &search.program.nodes()[..=search.output];
    let whole = search.observed.residual(search.exact);
    // For each fault that was run: its difference from the kernel's output, and its description.
    let mut tried: Vec<(Residual, Cause)> = vec![];
    let dequantised = (0..nodes.len()).rev().filter(|&id| is_dequantised(search.program, id));
    for id in dequantised.take(MAX_SITES) {
        let operand = |slot: usize| search.rerun.faultless(nodes[id].operands()[slot]);
        let faults = match *nodes[id].op() {
            Op::Composite(Composite::Quantized(quant)) => {
                packed_faults(&Packed::new(quant, nodes[id].shape(), operand(1)?.as_slice())?)
            }
            _ => scale_faults([operand(1)?, operand(2)?, operand(3)?]),
        };
        let place = match nodes[nodes[id].operands()[0]].name() {
            Some(name) => format!("`{name}`"),
            None => operation(&nodes[id]),
        };
        for (kind, words, values) in faults {
            let values = search.rerun.replacing(&[id], search.output, false, &|_, _| {
                Ok(HostTensor::from_vec(values(), nodes[id].shape()))
            });
            let Ok(values) = values else { continue };
            let words = format!("it matches the graph with {words} of {place}");
            tried.push((search.observed.residual(&values), Cause::new(kind, &[id], words)));
        }
    }
    let (sites, mut hint) = (plain_activations(search.program, search.output), None);
    for (code, quantiser) in QUANTISERS.into_iter().filter(|_| !sites.is_empty()) {
        let quantised = |id: usize, operands: &[&HostTensor]| {
            let x = search.rerun.step(id, operands, false)?.to_dtype(DType::F32);
            let graph = || Case::trace(DType::F32, 0, |g| Ok(vec![quantiser(g.input("x", x))]));
            Ok(caught("the quantiser", graph)?.try_eager()?[0].to_dtype(DType::F64))
        };
        let Ok(values) = search.rerun.replacing(&sites, search.output, false, &quantised) else {
            continue;
        };
        let place = operation(&nodes[sites[0]]);
        let words = format!(
            "it matches the graph with {place} quantised; if that is meant, say so with {code}"
        );
        let residual = search.observed.residual(&values);
        if residual.squares <= 2.0 * whole.squares
            && whole.squares <= SIMILAR_SIZE * search.observed.distance(search.exact, &values)
        {
            hint.get_or_insert(format!("the error is of the size that quantising {place} gives; if the kernel does that, say so, as with {code}"));
        }
        tried.push((residual, Cause::new("quantised_activations", &sites, words)));
    }
    tried.retain(|(residual, _)| {
        explains(*residual, whole) && residual.squares <= MAX_RESIDUAL * whole.squares
    });
    let best = tried.into_iter().reduce(|best, next| if next.0 < best.0 { next } else { best });
    Ok(best.map(|(_, cause)| Row::cause(cause)).or(hint.map(|hint| Row::text("next", hint))))
}

fn is_dequantised(program: &Program, id: usize) -> bool {
    let op = program.nodes()[id].op();
    matches!(op, Op::Composite(Composite::Quantized(_) | Composite::Dequantize))
}

/// The unquantised left operands of the matmuls whose right operand is quantised. These are the
/// activations that a kernel may quantise although the graph does not.
fn plain_activations(program: &Program, output: usize) -> Vec<usize> {
    let nodes = program.nodes();
    let is_quantised = |mut id: usize| loop {
        let node = &nodes[id];
        let is_quantiser = matches!(node.op(), Op::Composite(Composite::FakeQuant(_)))
            || dtype::is_fp8(node.dtype());
        if is_quantiser || is_dequantised(program, id) {
            return true;
        }
        match ops::class(node.op()) {
            OpClass::Move | OpClass::Conversion => id = node.operands()[0],
            _ => return false,
        }
    };
    let products =
        nodes[..=output].iter().filter(|node| *node.op() == Op::Matmul).map(|node| node.operands());
    let plain = products.filter(|factors| !is_quantised(factors[0]) && is_quantised(factors[1]));
    std::collections::BTreeSet::from_iter(plain.map(|factors| factors[0])).into_iter().collect()
}

/// A way to misread a quantised tensor: its `Cause::kind`, its description, and a function that
/// computes the misread values.
type BlockFault<'a> = (&'static str, String, Box<dyn Fn() -> Vec<f64> + 'a>);

fn neighbour(step: isize) -> &'static str {
    if step > 0 { "next" } else { "previous" }
}

fn off_by(excess: f64) -> String {
    let direction = if excess > 0.0 { "large" } else { "small" };
    format!("a zero point that is {} too {direction}", excess.abs())
}

/// The ways to misread a tensor in one of GGML's block formats.
fn packed_faults(packed: &Packed) -> Vec<BlockFault<'static>> {
    let fault = |fault: DecodingFault| -> BlockFault<'static> {
        let kind = match fault {
            SwappedNibbles | InterleavedNibbles => "swapped_nibbles",
            BlockScale(_) | GroupScale(_) => "neighbours_scale",
            ZeroPoint(_) | Minimums(_) => "zero_point",
        };
        let words = match fault {
            SwappedNibbles => "the two nibbles of each byte swapped".to_owned(),
            InterleavedNibbles => "the two nibbles of each byte taken for neighbours".to_owned(),
            BlockScale(step) => format!("the scale of the {} block", neighbour(step)),
            GroupScale(step) => {
                format!("each group's scale taken from the {} group", neighbour(step))
            }
            ZeroPoint(excess) => off_by(excess.into()),
            Minimums(0.0) => "the minimums left out".to_owned(),
            Minimums(_) => "the wrong sign for the minimums".to_owned(),
        };
        let (packed, quant) = (packed.clone(), packed.quant());
        let values = move || misread(&packed, fault).into_iter().map(f64::from).collect();
        (kind, format!("{words}, in every {quant} block"), Box::new(values))
    };
    DecodingFault::all(packed.quant()).into_iter().map(fault).collect()
}

/// The ways to misread the operands of a `dequantize`.
fn scale_faults([codes, scale, zero]: [&HostTensor; 3]) -> Vec<BlockFault<'_>> {
    /// A mistake in dequantising one element. It may alter the coordinates that the quantised value
    /// is read from, those that its scale is read from, and the value of its zero point.
    type Mistake = Box<dyn Fn(&mut [usize], &mut [usize], &mut f64)>;
    let (to, mut mistakes) = (codes.shape(), Vec::<(&str, String, Mistake)>::new());
    for excess in [1.0, -1.0] {
        mistakes.push(("zero_point", off_by(excess), Box::new(move |_, _, zero| *zero += excess)));
    }
    mistakes.push(("zero_point", "no zero point".to_owned(), Box::new(|_, _, zero| *zero = 0.0)));
    for axis in (0..to.len()).filter(|&axis| to[axis] % 2 == 0) {
        let words = format!("each pair of codes along axis {axis} swapped, as nibbles may be");
        mistakes.push(("swapped_nibbles", words, Box::new(move |code, _, _| code[axis] ^= 1)));
    }
    for (axis, &len) in scale.shape().iter().enumerate().filter(|(_, len)| **len > 1) {
        for step in [1, -1] {
            let words = format!("the {} scale along axis {axis}", neighbour(step));
            let moved = move |at: usize| (at + len).wrapping_add_signed(step) % len;
            let mistake: Mistake = Box::new(move |_, block, _| block[axis] = moved(block[axis]));
            mistakes.push(("neighbours_scale", words, mistake));
        }
    }
    // Maps the coordinates of a quantised value to those of its scale or zero point, in a tensor of
    // shape `grid`.
    let block_of = move |index: &[usize], grid: &[usize]| -> Vec<usize> {
        let axes = (to.len() - grid.len()..).zip(grid);
        axes.map(|(axis, len)| index[axis] / (to[axis] / len)).collect()
    };
    let at = |tensor: &HostTensor, index: &[usize]| {
        raw::element(tensor, shape::ravel(index, &shape::strides(tensor.shape())))
    };
    let fault = |(kind, words, mistake): (&'static str, String, Mistake)| -> BlockFault<'_> {
        let value = move |flat: usize| {
            let mut code = shape::unravel(flat, to);
            let mut block = block_of(&code, scale.shape());
            let mut zero = at(zero, &block_of(&code, zero.shape()));
            mistake(&mut code, &mut block, &mut zero);
            (at(codes, &code) - zero) * at(scale, &block)
        };
        let values = move || (0..codes.len()).map(&value).collect();
        (kind, format!("{words}, in every block"), Box::new(values))
    };
    mistakes.into_iter().map(fault).collect()
}
