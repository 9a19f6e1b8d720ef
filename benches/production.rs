//! Judges `fused_cpu` at the sizes that models have in production, and measures the time and the
//! peak memory of each whole test, from drawing its inputs to its verdict.
//!
//! `cargo bench --bench production -- [NAME..]` prints a TSV. It reads the peak from Linux's `/proc`.

use std::fs;
use std::time::Instant;
use tensor_parity::Fused;
use tensor_parity::prelude::*;

type Workload = (&'static str, DType, fn(&Graph) -> Vec<Expr>);

const WORKLOADS: [Workload; 5] = [
    ("attention", DType::BF16, attention),
    ("matmul_bf16", DType::BF16, matmul),
    ("matmul_f32", DType::F32, matmul),
    ("cross_entropy_bf16", DType::BF16, cross_entropy),
    ("cross_entropy_f32", DType::F32, cross_entropy),
];

fn attention(g: &Graph) -> Vec<Expr> {
    let [q, k, v] = ["q", "k", "v"].map(|name| g.randn(name, [1, 32, 4096, 128]));
    vec![q.attention(k, v, Attention::new().causal())]
}

fn matmul(g: &Graph) -> Vec<Expr> {
    vec![g.randn("a", [4096, 4096]).matmul(g.randn("b", [4096, 4096]))]
}

fn cross_entropy(g: &Graph) -> Vec<Expr> {
    let logits = g.randn("logits", [4096, 32_000]);
    let loss = logits.cross_entropy(g.sample("targets", [4096], Fill::indices(32_000)));
    vec![loss, loss.grad(logits, g.randn("dy", [4096]))]
}

/// The most memory that the process has had since the last call, in GB.
fn peak_gigabytes() -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("this is Linux");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    fs::write("/proc/self/clear_refs", "5").expect("the peak can be reset");
    peak.and_then(|peak| peak.trim().parse::<f64>().ok()).expect("it has a peak") * 1024e-9
}

fn main() {
    let names: Vec<String> = std::env::args().skip(1).filter(|name| name != "--bench").collect();
    println!("workload\tseconds\tpeak_gb");
    for (name, dtype, graph) in WORKLOADS {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            let start = Instant::now();
            let report = Case::new(dtype, graph).run(&Fused::cpu(), &rule!());
            assert!(report.passed(), "{report}");
            println!("{name}\t{:.1}\t{:.2}", start.elapsed().as_secs_f64(), peak_gigabytes());
        }
    }
}
