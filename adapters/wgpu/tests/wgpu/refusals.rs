//! A shader that cannot run must fail with an error that names the cause.

use crate::{assert_ends, doubling, of_floats, shader, x_and_y};
use tensor_parity::prelude::*;
use tensor_parity_wgpu::Shader;

const DOUBLE: &str = "if i < 50 { y[i] = x[i] * 2; }";

#[test]
fn each_mistake_is_named() {
    let plain = || shader(&x_and_y("f32", "f32"), DOUBLE);
    let with = |more: &str, body: &str| {
        shader(&(x_and_y("f32", "f32") + more), &format!("{body} {DOUBLE}")).input("x").output(0)
    };
    let sizes = || with("@group(0) @binding(2) var<uniform> n: vec2u;", "_ = n.x;");
    for (shader, words) in [
        (of_floats("y[i] = z;"), "no definition in scope for identifier: `z`"),
        (of_floats("y[i] = i;"), "does not compile"),
        (
            Shader::new("@compute @workgroup_size(1) fn other() {}", "main"),
            r#"no `@compute` function `main`; it has ["other"]"#,
        ),
        (plain().input("x"), "uses `y` at binding 1, but nothing is given"),
        (plain().output(0).input("x"), "are the bindings in order"),
        (plain().input("z").output(0), r#"no input "z""#),
        (plain().input("x").output(1), "no output 1"),
        (
            plain().input("x").scratch("s", 50, DType::F32),
            "no dispatch uses a buffer that is given as output 0",
        ),
        (of_floats(DOUBLE).input("x"), "declares no such binding"),
        (
            shader(&x_and_y("f16", "f32"), "y[i] = f32(x[i]);").input("x").output(0),
            "`x` holds f16 and not f32",
        ),
        (sizes().input("x"), "`n` is a uniform"),
        (sizes().uniform(&1u32), "takes 8 bytes, and the buffer has only 4"),
        (with("@group(1) @binding(0) var<uniform> n: u32;", "_ = n;"), "only group 0"),
        (with("override N: u32;", "if N == 0 { return; }"), "'N'"),
        (of_floats(DOUBLE).constant("N", 1), "no override `N`"),
        (of_floats(DOUBLE).workgroups([-1, 1, 1]), "cannot be -1 workgroups"),
        (of_floats(DOUBLE).workgroups([1, u32::MAX, 1]), "dispatch is refused"),
        (
            Shader::new(
                "enable wgpu_ray_query; @compute @workgroup_size(1) fn main() { var q: ray_query; }",
                "main",
            ),
            "needs a feature that is missing",
        ),
    ] {
        assert_ends(&doubling(shader), Verdict::Error, words);
    }
}

#[test]
fn so_is_a_missing_adapter() {
    for (variable, words) in [
        ("WGPU_BACKEND", "finds no adapter with WGPU_BACKEND=none"),
        ("WGPU_ADAPTER_NAME", "but wgpu finds only"),
    ] {
        let mut test = std::process::Command::new(std::env::current_exe().unwrap());
        let output =
            test.arg("the_report_names_the_adapter").env(variable, "none").output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(!output.status.success() && text.contains(words), "{text}");
    }
}
