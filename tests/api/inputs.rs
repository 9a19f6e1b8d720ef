//! The input values that each seed generates. Users record seeds to replay failures, so these
//! values must never change.

use crate::panic_of;
use tensor_parity::prelude::*;

fn drawn(seed: u64, name: &str, dtype: DType, fill: Fill) -> Vec<f64> {
    Case::with_seed(dtype, seed, |g| g.sample(name, [3], fill)).inputs()[name].to_f64_vec()
}

#[test]
fn seeds_give_their_golden_values() {
    let fills =
        [Fill::normal(0.0, 1.0), Fill::uniform(-1.0, 3.0), Fill::indices(1000), Fill::mask(0.5)];
    let values = [(0, "x"), (u64::MAX, "weight")]
        .map(|(seed, name)| fills.clone().map(|fill| drawn(seed, name, DType::F64, fill)));
    let lines: Vec<String> = values.iter().flatten().map(|values| format!("{values:?}")).collect();
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn an_input_does_not_depend_on_the_others() {
    let alone = Case::with_seed(DType::F32, 5, |g| g.randn("x", [9]));
    let second = Case::with_seed(DType::F32, 5, |g| g.randn("w", [9]) + g.randn("x", [9]));
    assert_eq!(alone.inputs()["x"], second.inputs()["x"]);
    assert_ne!(second.inputs()["w"], second.inputs()["x"]);
}

#[test]
fn values_are_rounded_once() {
    let near_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-30);
    assert_eq!(
        drawn(0, "x", DType::F16, Fill::constant(near_tie).set([2], 7e4)),
        [1.0009765625, 1.0009765625, f64::INFINITY]
    );
}

#[test]
fn a_fill_that_does_not_fit_is_refused_by_name() {
    for (fill, words) in [
        (Fill::values([1.0, 2.0]), "2 values do not fill shape [3]"),
        (Fill::constant(0.0).set([3], 1.0), "index [3] is outside shape [3]"),
        (Fill::normal(0.0, -1.0), "deviation"),
        (Fill::uniform(1.0, 0.0), "from low to high"),
    ] {
        let message = panic_of(|| drawn(0, "x", DType::F32, fill));
        assert!(message.contains("input \"x\"") && message.contains(words), "{message}");
    }
}

#[test]
fn a_missing_input_lists_the_names() {
    let case = Case::new(DType::F32, |g| g.randn("x", [1]));
    assert_eq!(
        panic_of(|| case.inputs()["y"].len()),
        r#"the graph has no input "y"; it has ["x"]"#
    );
}
