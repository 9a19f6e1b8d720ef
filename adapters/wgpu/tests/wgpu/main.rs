//! Runs WGSL shaders on whichever graphics adapter wgpu finds. CI has a software one.

mod bounds;
mod correct;
mod memory;
mod refusals;

use tensor_parity::prelude::*;
use tensor_parity_wgpu::Shader;

/// A shader with 64 threads in a workgroup. Each thread runs `body`, with its global index as `i`.
fn shader(declarations: &str, body: &str) -> Shader {
    let main = "@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u)";
    Shader::new(format!("{declarations}\n{main} {{ let i = id.x; {body} }}"), "main")
}

/// WGSL declarations of the buffers `x` and `y`, with elements of these types.
fn x_and_y(x: &str, y: &str) -> String {
    format!(
        "enable f16;
        @group(0) @binding(0) var<storage> x: array<{x}>;
        @group(0) @binding(1) var<storage, read_write> y: array<{y}>;"
    )
}

/// A shader that runs `body` with the input `x` and with output 0 as `y`, both in f32.
fn of_floats(body: &str) -> Shader {
    shader(&x_and_y("f32", "f32"), body).input("x").output(0)
}

struct AsBackend(Shader);

impl Backend for AsBackend {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        self.0.run(request.inputs())
    }
}

/// The report on a shader that should double 50 values.
fn doubling(shader: Shader) -> Report {
    Case::new(DType::F32, |g| g.randn("x", [50]) * 2.0).run(&AsBackend(shader), &rule!())
}

#[track_caller]
fn assert_ends(report: &Report, verdict: Verdict, words: &str) {
    let text = report.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        report.verdict() == verdict && text.contains(words),
        "no {verdict} with {words:?}: {report}"
    );
}
