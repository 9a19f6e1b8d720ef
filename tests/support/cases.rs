//! Making cases, and reading their reports.

use tensor_parity::prelude::*;

/// A case whose inputs do not change with `PARITY_SEED`.
pub fn case<O: tensor_parity::GraphOutputs>(dtype: DType, graph: impl FnOnce(&Graph) -> O) -> Case {
    Case::with_seed(dtype, 0, graph)
}

/// An input with these values.
pub fn given(g: &Graph, name: &str, values: &[f64]) -> Expr {
    g.sample(name, [values.len()], Fill::values(values))
}

/// The first eager output after `change` has edited its values, as a stand-in for a kernel's
/// output.
pub fn spoiled(case: &Case, change: impl FnOnce(&mut [f64])) -> [HostTensor; 1] {
    let (output, mut values) = (&case.eager()[0], case.eager()[0].to_f64_vec());
    change(&mut values);
    [HostTensor::from_f64(values, output.shape(), output.dtype())]
}

/// Asserts a report's verdict, and that its text contains all of `words`, ignoring line breaks.
#[track_caller]
pub fn assert_says(report: &Report, verdict: Verdict, words: &[&str]) {
    let text = report.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(report.verdict(), verdict, "{report}");
    assert!(words.iter().all(|words| text.contains(words)), "{words:?} are not all in:\n{report}");
}

/// The message that `work` panics with.
pub fn panic_of<T>(work: impl FnOnce() -> T) -> String {
    let payload =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).err().expect("a panic");
    payload
        .downcast_ref::<String>()
        .cloned()
        .or(payload.downcast_ref::<&str>().map(|&text| text.into()))
        .unwrap()
}
