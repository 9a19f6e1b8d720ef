//! Compares the size of the rounding budget on many graphs with the figures recorded in `figures/`.
//! Other tests check that the budget is neither too tight nor too loose, but leave a margin. These
//! tests detect any change within that margin, so that none goes unnoticed.

use std::ops::{Div, Sub};
use std::sync::Arc;
use tensor_parity::prelude::*;
use tensor_parity_conformance::__graphs::{BEYOND_DENSE, RandomGraph, WITH_TIES, catalogue};
use tensor_parity_kernels::budget;
use tensor_parity_kernels::rounding::{Contract, Convolution, Estimate, Subnormals};

/// A summary of a budget. `of_tensor` says what the four numbers are.
type Figures = [f64; 4];

/// How far a figure, which is a logarithm, may be from its record. Processors differ slightly
/// because they sum the error samples in different orders.
const TOLERANCE: f64 = 0.01;

/// The contracts to measure the budget under. The default comes first.
fn contracts() -> [Contract; 8] {
    let usual = Contract::default();
    [
        usual,
        Contract { once: true, ..usual },
        Contract { accumulate: Some(DType::F16), ..usual },
        Contract { precision: Some(DType::BF16), ..usual },
        Contract { tf32: true, convolution: Convolution::Winograd, ..usual },
        Contract { fast_math: true, ..usual },
        Contract { wgsl: true, convolution: Convolution::Fft, ..usual },
        Contract { subnormals: Subnormals::Flushed, ..usual },
    ]
}

/// The logarithms of four measures of a tensor's budget:
///
/// - the number of elements with a finite standard deviation, over the number with an infinite one
/// - the geometric mean of the finite standard deviations
/// - the largest finite standard deviation
/// - the sum of the two limits on the RMS error
fn of_tensor(tensor: &Estimate) -> Figures {
    let deviations = (0..tensor.values().len()).map(|flat| tensor.deviation(flat));
    let open = deviations.clone().filter(|x| x.is_infinite()).count() as f64;
    let logs = Vec::from_iter(deviations.filter(|x| x.is_normal()).map(f64::ln));
    let (count, limits) = (logs.len() as f64, tensor.rms_limits());
    let largest = logs.iter().copied().reduce(f64::max).unwrap_or(0.0);
    [
        count.ln_1p() - open.ln_1p(),
        logs.iter().sum::<f64>() / count.max(1.0),
        largest,
        (limits.normalised + limits.raw).ln(),
    ]
}

fn sum(all: impl IntoIterator<Item = Figures>) -> Figures {
    let number = |x: f64| if x.is_finite() { x } else { 0.0 };
    all.into_iter().fold([0.0; 4], |sum, next| std::array::from_fn(|at| sum[at] + number(next[at])))
}

/// The figures of a case, summed over its outputs with every tie resolved as in the f64 reference.
/// A tie is a value so near a discontinuity that rounding may go either way. If there are any, this
/// adds the figures of all nodes with each tie counted as an error.
fn of_case(case: &Case, contract: Contract) -> Figures {
    let inputs = Vec::from_iter(case.inputs().iter().map(|(_, input)| input.clone()));
    let Ok(exact) = budget::run(case.program(), &inputs, contract, 1) else { return [0.0; 4] };
    let mut all = Vec::from_iter(exact.outputs().iter().map(|output| of_tensor(output)));
    if exact.has_choices() {
        let visit = &mut |_, node: Arc<Estimate>| all.push(of_tensor(&node));
        budget::observe(case.program(), &inputs, contract, 1, visit).unwrap();
    }
    sum(all)
}

#[track_caller]
fn assert_as_recorded(file: &str, rows: impl Iterator<Item = (String, Figures)>) {
    let path = format!("{}/tests/judge/figures/{file}.txt", env!("CARGO_MANIFEST_DIR"));
    let rows = Vec::from_iter(rows);
    if std::env::var("INSTA_UPDATE").is_ok_and(|value| value == "always") {
        let line = |(name, figures): &(String, Figures)| {
            format!("{name}: {}\n", figures.map(|x| format!("{x:.3}")).join(" "))
        };
        std::fs::write(&path, String::from_iter(rows.iter().map(line))).unwrap();
    }
    let record = std::fs::read_to_string(path).unwrap();
    assert_eq!(record.lines().count(), rows.len());
    for (line, (name, now)) in record.lines().zip(rows) {
        let recorded = line.split(' ').skip(1).map(|word| word.parse::<f64>().unwrap());
        let is_same = recorded.zip(now).all(|(a, b)| (a - b).abs() <= TOLERANCE);
        assert!(
            is_same,
            "{name} has {now:.3?}, and had {line}. If that is meant, run with INSTA_UPDATE=always."
        );
    }
}

#[test]
fn the_budget_of_each_operation_is_as_recorded() {
    let row = |operation: &catalogue::CatalogueEntry| {
        let cases =
            [(DType::F32, false), (DType::F32, true), (DType::F16, false), (DType::F16, true)].map(
                |(dtype, has_special_values)| catalogue::case(operation, dtype, has_special_values),
            );
        let each =
            cases.iter().flat_map(|case| contracts().map(|contract| of_case(case, contract)));
        (operation.0.to_owned(), sum(each))
    };
    assert_as_recorded("operations", catalogue::OPERATIONS.iter().map(row));
}

#[test]
fn the_budget_of_random_graphs_is_as_recorded() {
    // Half of the graphs get the default contract. The others cycle through the remaining
    // contracts.
    let of_graph = |seed: u64| {
        let contract = if seed.is_multiple_of(2) { 0 } else { 1 + seed as usize % 7 };
        of_case(&RandomGraph::new(seed).case(), contracts()[contract])
    };
    // Each row sums five graphs. Every tenth row is skipped, because it would hold the long graphs,
    // which take most of the time.
    let firsts =
        [0, BEYOND_DENSE, WITH_TIES].into_iter().flat_map(|first| (first..first + 600).step_by(5));
    let row = |first: u64| (first.to_string(), sum((first..first + 5).map(of_graph)));
    assert_as_recorded("random_graphs", firsts.filter(|first| first / 5 % 10 != 9).map(row));
}

type Formula = fn(&Graph) -> Expr;

/// Graphs for the rounding rules that random graphs hardly ever exercise.
const RARE: [(&str, Formula); 9] = [
    ("closure_of_an_element", |g| (g.randn("x", [64]) * 0.7).map("cube", |x| x * x * x).recip()),
    ("closure_of_tensors", |g| {
        let squares = |row: &[f64]| row.iter().map(|x| x * x).sum::<f64>();
        Expr::custom("squares", &[g.randn("x", [8, 16]) * 0.7], [8], move |operands| {
            operands[0].as_slice::<f64>().chunks(16).map(squares).collect()
        })
    }),
    ("product_of_subnormals", |g| {
        let tiny = |name, shape: [usize; 2]| {
            g.sample(name, shape, Fill::normal(0.0, 1e-6)).to_dtype(DType::F32)
        };
        tiny("a", [4, 512]).matmul(tiny("b", [512, 4]))
    }),
    ("infinite_keys", |g| {
        let keys = (0..2)
            .fold(Fill::normal(0.0, 1.0), |fill, head| fill.set([0, head, 0, head], f64::INFINITY));
        let (k, v) = (g.sample("k", [1, 2, 1, 4], keys), g.randn("v", [1, 2, 1, 4]));
        g.randn("q", [1, 4, 8, 4]).attention(k, v, Attention::new())
    }),
    ("variance_of_ramps", |g| {
        let ramp = g.arange(1024).to_dtype(g.dtype()).unsqueeze(1) * g.randn("slopes", [3]);
        ramp.var(0, 1)
    }),
    ("pole_of_a_mean_square", |g| {
        let x = g.randn("x", [1, 1, 8, 8]) * 0.7;
        (x.sub(x).sqr().avg_pool2d(Pool::new([2, 2])) + 1e-12).rsqrt()
    }),
    ("square_near_a_pole", |g| {
        let x = g.randn("x", [16]) * 0.7;
        Expr::cat(&[x.div(x) - 1.0, x], 0).recip().sqr()
    }),
    ("large_sum_of_inputs", |g| g.randn("x", [2, 1 << 18]).sum(0) * 0.7),
    ("large_sum_of_products", |g| (g.randn("x", [2, 1 << 17]) * 0.7).sum(0)),
];

#[test]
fn the_budget_of_rare_graphs_is_as_recorded() {
    let row = |(name, graph): (&str, Formula)| {
        let cases = [DType::F32, DType::F16].map(|dtype| Case::with_seed(dtype, 0, graph));
        (name.to_owned(), sum(cases.iter().map(|case| of_case(case, Contract::default()))))
    };
    assert_as_recorded("rare_graphs", RARE.into_iter().map(row));
}
