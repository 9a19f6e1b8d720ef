//! Faults that a graphics adapter does not report itself, such as out-of-bounds accesses and output
//! elements that are never written.

use crate::{AsBackend, assert_ends, doubling, of_floats, shader, x_and_y};
use tensor_parity::prelude::*;

#[test]
fn the_report_names_the_adapter() {
    let report = doubling(of_floats("if i < arrayLength(&x) { y[i] = x[i] * 2; }"));
    assert_ends(
        &report,
        Verdict::Pass,
        if report.to_string().contains("llvmpipe") { ", software" } else { " on " },
    );
}

#[test]
fn a_stray_write_is_a_memory_error_however_far_it_goes() {
    for stray in [
        "y[i] = x[i] * 2;",
        "if i <= arrayLength(&y) { y[i] = x[i] * 2; }",
        "if i < 50 { y[i] = x[i] * 2; y[i32(i) - 100] = 1; }",
        "if i < 50 { y[i] = x[i] * 2; y[i + 10000000] = 1; }",
        "if i < 50 { y[i] = x[i] * 2; y[50] = 1; }",
        "let min = &y; (*min)[i] = x[i] * 2;",
        "let place = &y[ /* [ */ i\n]; *place = x[i] * 2;",
    ] {
        assert_ends(&doubling(of_floats(stray)), Verdict::Memory, "wrote outside output 0");
    }
    let in_place =
        shader("@group(0) @binding(0) var<storage, read_write> x: array<f32>;", "x[i] *= 2;");
    assert_ends(&doubling(in_place.in_place("x", 0)), Verdict::Memory, "wrote outside output 0");
    let vectors = shader(&x_and_y("vec4f", "vec4f"), "if i < 13 { y[i] = x[i] * 2; }");
    assert_ends(&doubling(vectors.input("x").output(0)), Verdict::Memory, "wrote outside output 0");
}

#[test]
fn so_is_one_into_the_padding_of_f16() {
    let case = Case::new(DType::F16, |g| g.randn("x", [33]) * 2.0);
    let stray =
        shader(&x_and_y("f16", "f16"), "if i < 34 { y[i] = x[i] * 2; }").input("x").output(0);
    assert_ends(&case.run(&AsBackend(stray), &rule!()), Verdict::Memory, "wrote outside output 0");
}

#[test]
fn a_stray_read_fails_only_if_it_is_used() {
    let used = doubling(of_floats("if i < 50 { y[i] = x[i] * 2 + x[i + 1] * 1e-30; }"));
    assert_ends(&used, Verdict::Memory, "read outside input `x`, for element 49 of output 0");
    let unused = doubling(of_floats(
        "let own = x[i]; if i < 50 { y[i] = select(x[i + 99], own * 2, i < 60); }",
    ));
    assert!(unused.passed(), "{unused}");
}

#[test]
fn an_element_that_is_never_written_is_named() {
    assert_ends(
        &doubling(of_floats("if i < 49 { y[i] = x[i] * 2; }")),
        Verdict::Memory,
        "never written",
    );
}

#[test]
fn an_input_must_not_change() {
    let buffers = x_and_y("f32", "f32").replace("<storage> x", "<storage, read_write> x");
    let changing = shader(&buffers, "if i < 50 { x[i] *= 2; y[i] = x[i]; }").input("x").output(0);
    assert_ends(&doubling(changing), Verdict::Memory, "changed input `x`");
}

#[test]
fn a_loop_that_the_software_adapter_cuts_short_is_pointed_out() {
    let case =
        Case::new(DType::F32, |g| g.sample("x", [100_000], Fill::uniform(0.0, 1.0)).sum_keepdim(0));
    let report = case.run(&AsBackend(of_floats("var sum = 0.0; for (var k = 0u; k < 100000; k++) { sum += x[k]; } if i == 0 { y[0] = sum; }")), &rule!());
    if !report.passed() {
        assert_ends(&report, Verdict::Wrong, "after 65,535 iterations");
    }
    assert!(
        !doubling(of_floats("for (var k = i; k < 50; k += 64) { y[k] = x[k] * 2; }"))
            .to_string()
            .contains("65,535")
    );
}
