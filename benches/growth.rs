//! Looks for work that grows faster than it has to. It times each operation at a usual size and at
//! ten times that size, and prints the ratio of the times beside the ratio of the work.
//!
//! `cargo bench --bench growth -- [--gradients] [--COLUMN..] [NAME..]`
//!
//! A name selects the rows that contain it, and a flag such as `--fused_cpu` selects a column.
//! `--gradients` times the gradients of the catalogue's operations in place of their values. Each
//! cell has the milliseconds at the larger size and the ratio. A `!` marks a ratio that is over
//! [`SUSPECT`] times that of the work.

use std::time::{Duration, Instant, SystemTime};
use tensor_parity::prelude::*;
use tensor_parity::{Backend, Eager, Fused};
use tensor_parity_conformance::__graphs::catalogue::{self, CatalogueInputs, OPERATIONS};
use tensor_parity_kernels::graph::Node;

const GROWTH: usize = 10;
/// Leaving a cache can make each element two or three times as slow. Quadratic work shows as ten.
const SUSPECT: f64 = 3.0;
/// An operation of the catalogue gets the largest size at which its [`work`] is at most this.
const USUAL_WORK: f64 = 50_000.0;

/// Builds a graph of the given size.
type SizedGraph = fn(&Graph, usize) -> Vec<Expr>;

/// Graphs in which two dimensions grow together, or the number of tensors grows, with their usual
/// sizes. The catalogue's graphs grow along one axis only.
const PATTERNS: &[(&str, usize, SizedGraph)] = &[
    ("long_sort", 10_000, |g, n| <[_; 2]>::from(g.randn("x", [n]).sort(0)).into()),
    ("sort_with_ties", 2000, |g, n| {
        <[_; 2]>::from((g.randn("x", [n]).to_dtype(DType::BF16) * 0.3).sort(0)).into()
    }),
    ("sort_of_copies", 2000, |g, n| {
        <[_; 2]>::from((g.randn("x", [n]) * 0.3).relu().sort(0)).into()
    }),
    ("sort_of_probabilities", 2000, |g, n| {
        <[_; 2]>::from((g.randn("logits", [n]) * 5.0).softmax(0).sort(0)).into()
    }),
    ("sampling", 12_800, |g, n| {
        <[_; 2]>::from(g.randn("logits", [1, n]).softmax(-1).topk(50, -1)).into()
    }),
    ("long_scatter", 10_000, |g, n| {
        vec![g.randn("x", [n]).scatter(ids(g, n, n), g.randn("src", [n]), 0)]
    }),
    ("long_scatter_add", 10_000, |g, n| {
        vec![g.randn("x", [n]).scatter_add(ids(g, n, n), g.randn("src", [n]), 0)]
    }),
    ("colliding_scatter", 5000, |g, n| vec![g.randn("x", [4]).scatter(ids(g, n, 3), 1.0, 0)]),
    ("histogram", 5000, |g, n| {
        vec![g.randn("x", [4]).scatter_add(ids(g, n, 3), g.randn("src", [n]), 0)]
    }),
    ("embedding_gradient", 1000, |g, n| {
        let table = g.randn("table", [n, 32]);
        table.index_select(ids(g, n / 2, n), 0).grads(&[table], g.randn("dy", [n / 2, 32]))
    }),
    ("cross_entropy_gradient", 3200, |g, n| {
        let logits = g.randn("logits", [16, n]);
        logits.cross_entropy(ids(g, 16, n)).grads(&[logits], 1.0)
    }),
    ("q4_k_product", 100, |g, n| {
        let x = g.randn("x", [2, 512]).fake_quant(Quant::Q8_K).reshape([1, 1024]);
        vec![x.matmul(g.quantized("w", [n, 1024], Quant::Q4_K).transpose(0, 1))]
    }),
    ("many_outputs", 200, |g, n| Vec::from_iter(many(g, n).map(Expr::tanh))),
    ("many_parts", 50, |g, n| vec![Expr::cat(&Vec::from_iter(many(g, n)), 0)]),
    ("many_products", 30, |g, n| {
        let w = g.randn("w", [16, 16]) * 0.1;
        vec![many(g, n).fold(g.randn("h", [16, 2]), |h, x| (w.matmul(h) + x).tanh())]
    }),
];

fn ids(g: &Graph, len: usize, bound: usize) -> Expr {
    g.sample("ids", [len], Fill::indices(bound))
}

fn many(g: &Graph, count: usize) -> impl Iterator<Item = Expr> {
    (0..count).map(|at| g.randn(&format!("x{at}"), [16, 2]))
}

/// Makes a new case each time, since a case keeps its references.
type MakeCase<'a> = &'a dyn Fn() -> Case;

/// A title, and a function that measures milliseconds.
type Column = (&'static str, fn(MakeCase<'_>) -> f64);

const COLUMNS: [Column; 6] = [
    ("trace", |case| least_ms(|| (), |()| case())),
    ("eager", |case| running(case, &Eager)),
    ("fused_cpu", |case| running(case, &Fused::cpu())),
    ("emulated", |case| running(case, &Fused::gpu_emulated())),
    ("pass", |case| judging(case, true)),
    ("failure", |case| judging(case, false)),
];

/// The shortest of up to three calls in milliseconds. A slow call is not repeated. Each call gets a
/// new value from `make`, which is not timed.
fn least_ms<S, T>(make: impl Fn() -> S, call: impl Fn(&S) -> T) -> f64 {
    let (mut times, deadline) = (vec![], Instant::now() + Duration::from_millis(50));
    while times.is_empty() || times.len() < 3 && Instant::now() < deadline {
        let (subject, start) = (make(), Instant::now());
        std::hint::black_box(call(&subject));
        times.push(1e3 * start.elapsed().as_secs_f64());
    }
    times.into_iter().fold(f64::INFINITY, f64::min)
}

/// The time of a variant once its kernels are in the cache. It includes planning and loading them.
fn running(case: MakeCase<'_>, variant: &dyn Backend) -> f64 {
    let case = case();
    let run = |(): &()| case.outputs_of(variant).expect("it runs");
    run(&());
    least_ms(|| (), run)
}

/// The time of a verdict on the eager outputs. For a failure, every thousandth element is changed,
/// and the time includes the diagnosis.
fn judging(case: MakeCase<'_>, should_pass: bool) -> f64 {
    let spoiled = |output: HostTensor| {
        let mut values = output.to_f64_vec();
        values.iter_mut().step_by(1000).for_each(|x| *x = f64::from(x.abs() < 0.5));
        HostTensor::from_f64(values, output.shape(), output.dtype())
    };
    let mut outputs = case().outputs_of(&Eager).expect("it runs");
    if !should_pass {
        outputs = outputs.into_iter().map(spoiled).collect();
    }
    least_ms(case, |case| {
        let report = case.judge(&outputs);
        assert_eq!(report.passed(), should_pass, "{report}");
    })
}

/// The steps that a graph needs: one for each element of each result, one for each term of a
/// matmul, and `log k` for each element from which the first `k` are sorted.
fn work(case: &Case) -> f64 {
    let nodes = case.program().nodes();
    let count = |node: &Node| node.shape().iter().product::<usize>() as f64;
    let steps = |node: &Node| match (node.op().name(), node.operands()) {
        ("matmul", &[left, _]) => {
            count(node) * *nodes[left].shape().last().expect("an axis") as f64
        }
        ("sort" | "topk", &[x]) => {
            let kept = node.shape().iter().max().expect("an axis");
            count(&nodes[x]) * (1.0 + (*kept as f64).log2())
        }
        _ => count(node),
    };
    nodes.iter().map(steps).sum()
}

/// The time to load each of the `count` tensors of a safetensors file by its name.
fn loading(count: usize) -> f64 {
    let (file, x) =
        (tempfile::NamedTempFile::new().unwrap(), HostTensor::from_vec(vec![0f32], [1]));
    let names = Vec::from_iter((0..count).map(|at| format!("model.layers.{at}.weight")));
    HostTensor::save_named(&file, names.iter().map(|name| (&**name, &x))).unwrap();
    // The header of a file that was written a moment ago is never remembered.
    file.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let load = |name: &String| HostTensor::load_named(&file, name).unwrap();
    least_ms(|| (), |()| Vec::from_iter(names.iter().map(load)))
}

fn cell([small, large]: [f64; 2], work_ratio: f64) -> String {
    let mark = if large / small > SUSPECT * work_ratio { '!' } else { ' ' };
    format!(" {large:9.2} {:5.1}x{mark}", large / small)
}

fn main() {
    let (flags, names): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with("--"));
    let has = |flag: &str| flags.iter().any(|given| given[2..] == *flag);
    let is_wanted = |row: &str| names.is_empty() || names.iter().any(|name| row.contains(name));
    let has_all = !COLUMNS.iter().any(|column| has(column.0));
    let columns = Vec::from_iter(COLUMNS.iter().filter(|column| has_all || has(column.0)));

    let titles = columns.iter().map(|column| format!(" {:>16} ", column.0));
    println!("{:24} {:>7} {:>6}{}", "", "size", "work", String::from_iter(titles));
    let row = |name: &str, usual: usize, case: &dyn Fn(usize) -> Case| {
        let sizes = [usual, GROWTH * usual];
        let ratio = work(&case(sizes[1])) / work(&case(usual));
        let cells = columns.iter().map(|(_, time)| cell(sizes.map(|n| time(&|| case(n))), ratio));
        println!("{name:24} {:7} {ratio:5.1}x{}", sizes[1], String::from_iter(cells));
    };
    for operation in OPERATIONS.iter().filter(|operation| is_wanted(operation.0)) {
        if has("gradients") && !catalogue::has_gradient(operation) {
            continue;
        }
        let case = |size| {
            Case::new(DType::F32, |g| {
                let inputs = CatalogueInputs::new(g).with_size(size);
                let y = operation.1(&inputs);
                if has("gradients") { inputs.gradients(y) } else { vec![y] }
            })
        };
        let sizes = (0..8).map(|doublings| 25 << doublings);
        let usual = sizes.take_while(|&size| work(&case(size)) <= USUAL_WORK).last();
        row(operation.0, usual.unwrap_or(25), &case);
    }
    if has("gradients") {
        return;
    }
    for &(name, usual, graph) in PATTERNS.iter().filter(|pattern| is_wanted(pattern.0)) {
        row(name, usual, &|size| Case::new(DType::F32, |g| graph(g, size)));
    }
    if is_wanted("load_named") {
        let (counts, ratio) = ([300, GROWTH * 300], GROWTH as f64);
        let times = cell(counts.map(loading), ratio);
        println!("{:24} {:7} {ratio:5.1}x{times}", "load_named", counts[1]);
    }
}
