//! The size of the budget on many graphs, against the recorded figures. Other tests say that it is right, and leave room on
//! both sides. This one shows any change within that room, so that none is made unnoticed.

use tensor_parity::prelude::*;
use tensor_parity_conformance::__private::{BEYOND_DENSE, RandomGraph, WITH_TIES};
use tensor_parity_kernels::budget;
use tensor_parity_kernels::rounding::{Contract, Convolution, Estimate, Subnormals};

const RECORD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/judge/figures.txt");
/// The figures are logarithms. They may differ by this much, since processors sum the samples in different orders.
const TOLERANCE: f64 = 0.01;

/// Half of the graphs get the default contract, and the others each of the rest in turn.
fn contract(seed: u64) -> Contract {
    let usual = Contract::default();
    let others = [
        Contract { once: true, ..usual },
        Contract { accumulate: Some(DType::F16), ..usual },
        Contract { precision: Some(DType::BF16), ..usual },
        Contract { tf32: true, convolution: Convolution::Winograd, ..usual },
        Contract { fast_math: true, ..usual },
        Contract { wgsl: true, convolution: Convolution::Fft, ..usual },
        Contract { subnormals: Subnormals::Flushed, ..usual },
    ];
    if seed.is_multiple_of(2) { usual } else { others[seed as usize % others.len()] }
}

/// Sums over the outputs of the logarithms of: how many elements have a finite error, the geometric mean and the largest of
/// their deviations, and the limits on the root mean square.
fn figures(seed: u64) -> [f64; 4] {
    let case = RandomGraph::new(seed).case();
    let inputs = Vec::from_iter(case.inputs().iter().map(|(_, input)| input.clone()));
    let of_output = |output: &Estimate| {
        let deviations = (0..output.values().len()).map(|flat| output.deviation(flat));
        let logs = Vec::from_iter(deviations.filter(|x| x.is_normal()).map(f64::ln));
        let (count, limits) = (logs.len() as f64, output.rms_limits());
        let largest = logs.iter().copied().reduce(f64::max).unwrap_or(0.0);
        [
            count.ln_1p(),
            logs.iter().sum::<f64>() / count.max(1.0),
            largest,
            (limits.even + limits.plain).ln(),
        ]
    };
    let Ok(exact) = budget::run(case.program(), &inputs, contract(seed), 1) else {
        return [0.0; 4];
    };
    let each = Vec::from_iter(exact.outputs().iter().map(|output| of_output(output)));
    std::array::from_fn(|at| each.iter().map(|figures| figures[at]).filter(|x| x.is_finite()).sum())
}

#[test]
fn the_budget_is_as_recorded() {
    // Every tenth five of the seeds give long graphs, which take most of the time.
    let all = [0, BEYOND_DENSE, WITH_TIES].into_iter().flat_map(|first| first..first + 200);
    let seeds = Vec::from_iter(all.filter(|seed| seed / 5 % 10 != 9));
    if std::env::var("INSTA_UPDATE").is_ok_and(|value| value == "always") {
        let line = |&seed: &u64| figures(seed).map(|x| format!("{x:.3}")).join(" ") + "\n";
        std::fs::write(RECORD, String::from_iter(seeds.iter().map(line))).unwrap();
    }
    let record = std::fs::read_to_string(RECORD).unwrap();
    assert_eq!(record.lines().count(), seeds.len());
    for (line, seed) in record.lines().zip(seeds) {
        let (recorded, now) =
            (line.split(' ').map(|word| word.parse::<f64>().unwrap()), figures(seed));
        let is_same = recorded.zip(now).all(|(a, b)| (a - b).abs() <= TOLERANCE);
        assert!(
            is_same,
            "graph {seed} has {now:.3?}, and had {line}. If that is meant, run with INSTA_UPDATE=always."
        );
    }
}
