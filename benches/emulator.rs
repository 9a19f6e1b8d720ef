//! Times whole emulated tests, with all checks and the verdict, once their kernels are compiled.

use std::time::Instant;
use tensor_parity::__suite::emulated;
use tensor_parity::prelude::*;

const ROWS: &str = include_str!("rows.cu");

fn main() {
    time(
        "matmul of 512 x 512 x 512",
        |g| g.randn("a", [512, 512]).matmul(g.randn("b", [512, 512])),
        |_| {
            let launch = CudaLaunch::new(include_str!("tiled.cu"), "matmul")
                .grid([32, 32, 1])
                .block([16, 16, 1]);
            launch.input("a").input("b").output(0).scalar(512).scalar(512).scalar(512)
        },
    );
    time(
        "softmax of 2048 x 1024",
        |g| g.randn("x", [2048, 1024]).softmax(-1),
        |_| {
            CudaLaunch::new(ROWS, "softmax")
                .grid([2048, 1, 1])
                .block([256, 1, 1])
                .input("x")
                .output(0)
                .scalar(1024)
        },
    );
    time("attention of 4 x 512 x 64", attention, |_| {
        let launch = CudaLaunch::new(ROWS, "attention").grid([8, 4, 1]).block([64, 1, 1]);
        launch.input("q").input("k").input("v").output(0).scalar(512)
    });
}

fn attention(g: &Graph) -> Expr {
    let [q, k, v] = ["q", "k", "v"].map(|name| g.randn(name, [4, 512, 64]));
    (q.matmul(k.transpose(1, 2)) / 8.0).softmax(-1).matmul(v)
}

/// Prints the range of three runs, after one that compiles the kernel.
fn time(name: &str, graph: fn(&Graph) -> Expr, launch: fn(&Inputs) -> CudaLaunch) {
    let seconds = |_| {
        let start = Instant::now();
        let report = Case::new(DType::F32, graph).run(&emulated(launch), &rule!());
        assert!(report.passed(), "{report}");
        start.elapsed().as_secs_f64()
    };
    let [_, mut times @ ..] = [(); 4].map(seconds);
    times.sort_by(f64::total_cmp);
    println!("{name}: {:.2} s ({:.2} to {:.2})", times[1], times[0], times[2]);
}
