//! The public API for adapters, given what a careless adapter might give it.

use crate::panic_of;
use tensor_parity::adapter::{self, LayerCheck};
use tensor_parity::prelude::*;

/// A model whose output passes, but has several times the error of the eager reference, so that its
/// layers decide the test. The function stands for the check of those layers.
struct Suspicious(fn(&mut LayerCheck) -> Result<(), Error>);

impl Backend for Suspicious {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        let x = request.inputs()["x"].to_f32_vec();
        Ok(vec![HostTensor::from_vec(
            x.chunks(4096).map(|row| row.iter().sum::<f32>()).collect(),
            [64],
        )])
    }

    fn check_layers(&self, _: &mut Request<'_>, check: &mut LayerCheck) -> Result<(), Error> {
        self.0(check)
    }
}

fn report(layers: fn(&mut LayerCheck) -> Result<(), Error>) -> Report {
    let case = Case::with_seed(DType::F32, 0, |g| {
        let y = g.randn("x", [64, 4096]).sum(-1);
        adapter::mark_model(g, (), &[y]);
        y
    });
    case.run(&Suspicious(layers), &rule!())
}

fn recorded(check: &mut LayerCheck, ratio: f64) -> Result<(), Error> {
    check.record("first", ratio);
    Ok(())
}

#[test]
fn layers_decide_a_suspicious_pass() {
    let passed = report(|check| recorded(check, 0.5));
    assert!(passed.passed() && passed.not_checked().is_empty(), "{passed}");
    assert_eq!(report(|_| Ok(())).not_checked()[0].reason, "layers");
    assert_eq!(report(|_| Err(Error::new("broken"))).not_checked()[0].reason, "layers");

    let failed = report(|check| recorded(check, 50.0));
    assert_eq!(failed.verdict(), Verdict::Wrong);
    assert!(failed.to_string().contains("`first` is beyond its budget"), "{failed}");
}

#[test]
fn an_error_after_a_wrong_layer_does_not_hide_it() {
    let failed = report(|check| recorded(check, 50.0).and(Err(Error::new("broken"))));
    assert_eq!(failed.verdict(), Verdict::Wrong);
    assert!(failed.to_string().contains("stopped: broken"), "{failed}");
}

#[test]
fn a_ratio_that_is_not_a_magnitude_is_a_wrong_layer() {
    assert_eq!(report(|check| recorded(check, f64::NAN)).verdict(), Verdict::Wrong);
    assert_eq!(report(|check| recorded(check, -1.0)).verdict(), Verdict::Wrong);
}

#[test]
fn outputs_that_do_not_fit_a_layer_are_an_error() {
    let report = report(|check| {
        let layer = adapter::trace(|g| Ok(vec![g.randn("x", [3]).exp()]))?;
        check.measure(&layer, &[HostTensor::from_vec(vec![0f32; 2], [2])]).map(drop)
    });
    assert!(report.not_checked()[0].to_string().contains("has shape [2]"), "{report}");
}

#[test]
fn bytes_and_layouts_that_do_not_fit_are_refused() {
    let x = adapter::from_bytes(
        &[1f32, 2.0, 3.0, 4.0].map(f32::to_ne_bytes).concat(),
        &[2, 2],
        DType::F32,
    );
    assert_eq!(adapter::as_strided(&x, &[2], &[2], 1).to_f32_vec(), [2.0, 4.0]);
    for strides in [&[4][..], &[usize::MAX], &[]] {
        let message = panic_of(|| adapter::as_strided(&x, &[2], strides, 0));
        assert!(message.contains("does not fit a storage of 4 elements"), "{message}");
    }
    assert!(panic_of(|| adapter::from_bytes(&[0; 10], &[2], DType::F32)).contains("10 bytes"));
}

#[test]
fn a_failed_process_is_described_with_its_last_messages() {
    let mut command = std::process::Command::new("sh");
    command.args(["-c", "seq 100; echo 'no such device' >&2; exit 3"]);
    let output = adapter::Process::start(command).unwrap().finish(adapter::timeout()).unwrap();
    let text = output.describe();
    assert!(
        text.starts_with("failed (exit status: 3):\n72\n") && text.ends_with("100\nno such device"),
        "{text}"
    );
}
