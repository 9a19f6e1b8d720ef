//! What 048e7d6 saved, and the values that its seeds gave.

use crate::{FLOATS, Rerun, each, given, record, stored};
use serde_json::Value;
use std::fs;
use std::path::Path;
use tensor_parity::Rule;
use tensor_parity::prelude::*;

#[parity_test(dtypes(bf16), seed = 11, variants(), kernels(in_fours))]
#[ignore = "it fails, for other tests to look at"]
fn dropped_tail(g: &Graph, #[dim(8..=16)] n: usize) -> Expr {
    g.randn("x", [6, n]).sum(-1)
}

fn in_fours(inputs: &Inputs) -> HostTensor {
    let (x, n) = (inputs["x"].to_f32_vec(), inputs["x"].shape()[1]);
    HostTensor::from_f32(
        x.chunks(n).map(|row| row[..n / 4 * 4].iter().sum()).collect(),
        [6],
        DType::BF16,
    )
}

#[parity_test(dtypes(bf16), seed = u64::MAX, ulp = 0, variants(fused_cpu))]
#[ignore = "it fails, for other tests to look at"]
fn skipped_rounding(g: &Graph) -> (Expr, Expr) {
    let x = g.randn("x", [4, 16]);
    (x * g.randn("y", [16]) + g.randn("z", [4, 16]), x.gt(0.0))
}

#[parity_test(layouts(sliced), variants(), backends(dense = Dense))]
#[ignore = "it fails, for other tests to look at"]
fn ignored_strides(g: &Graph) -> Expr {
    g.randn("x", [3, 4])
}

struct Dense;

impl Backend for Dense {
    fn run(&self, request: &mut Request<'_>) -> Result<Vec<HostTensor>, Error> {
        request.attach("engine.log", "read densely\n");
        let is_dense = request.inputs()["x"].is_contiguous();
        Ok(vec![each(request.inputs(), |x| if is_dense || x > 0.0 { x } else { f64::NAN })])
    }
}

/// Each stored failure's folder, with its case and its rule.
fn failures() -> [(&'static str, Case, Rule); 3] {
    [
        ("dropped_tail", Case::with_seed(DType::BF16, 11, |g| dropped_tail(g, 9)), rule!()),
        (
            "skipped_rounding",
            Case::with_seed(DType::BF16, u64::MAX, skipped_rounding),
            rule!(ulp = 0),
        ),
        ("ignored_strides", Case::with_seed(DType::F32, 0, ignored_strides), rule!()),
    ]
}

#[track_caller]
fn assert_stored(tensor: &HostTensor, file: &Path, name: &str) {
    // Widening keeps all values apart, and the zeros too. A NaN's payload is not promised.
    let bits = |tensor: &HostTensor| {
        let values = tensor.to_f64_vec().into_iter().map(|x| (!x.is_nan()).then(|| x.to_bits()));
        (tensor.dtype(), tensor.shape().to_vec(), values.collect::<Vec<_>>())
    };
    let kept = HostTensor::load_named(file, name).unwrap();
    assert!(
        bits(tensor) == bits(&kept),
        "{name} is {tensor:?}, but {} has {kept:?}",
        file.display()
    );
}

fn report_in(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join("report.json")).unwrap()).unwrap()
}

/// The names in a safetensors file, whose header is its length and then JSON.
fn names_in(file: &Path) -> Vec<String> {
    let bytes = fs::read(file).unwrap();
    let length = u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    let header: Value = serde_json::from_slice(&bytes[8..][..length]).unwrap();
    header.as_object().unwrap().keys().cloned().collect()
}

/// Runs the test of a stored failure with the variables of its replay line.
fn replayed(folder: &str) -> (Rerun, String) {
    let report = report_in(&stored(folder));
    let (test, replay) = (report["test"].as_str().unwrap(), report["replay"].as_str().unwrap());
    let variables = replay.split(' ').map_while(|word| word.split_once('='));
    let mut rerun = variables.fold(Rerun::of(test), |rerun, (name, value)| rerun.env(name, value));
    rerun.fails();
    (rerun, test.to_owned())
}

#[test]
fn a_saved_failure_has_todays_inputs_and_references() {
    for (folder, case, _) in failures() {
        for (name, input) in case.inputs().iter() {
            assert_stored(input, &stored(folder).join("inputs.safetensors"), name);
        }
        let outputs = stored(folder).join("outputs.safetensors");
        for (at, (eager, exact)) in case.eager().iter().zip(case.exact()).enumerate() {
            assert_stored(eager, &outputs, &format!("eager.{at}"));
            assert_stored(&exact, &outputs, &format!("exact.{at}"));
        }
    }
}

#[test]
fn a_saved_result_gets_the_same_verdict() {
    for (folder, case, rule) in failures() {
        let file = stored(folder).join("outputs.safetensors");
        let load = |at| HostTensor::load_named(&file, &format!("result.{at}")).unwrap();
        let report = case.judge_by(&(0..case.eager().len()).map(load).collect::<Vec<_>>(), &rule);
        assert_eq!(report_in(&stored(folder))["verdict"], report.verdict().to_string(), "{report}");
    }
}

#[test]
fn a_saved_replay_line_saves_the_same_tensors() {
    for (folder, ..) in failures() {
        let (rerun, test) = replayed(folder);
        for file in ["inputs.safetensors", "outputs.safetensors"] {
            let (old, new) = (stored(folder).join(file), rerun.saved(&test).join(file));
            for name in names_in(&old) {
                assert_stored(&HostTensor::load_named(&new, &name).unwrap(), &old, &name);
            }
        }
    }
}

#[test]
fn a_backends_attachment_is_saved_with_its_failure() {
    let (rerun, test) = replayed("ignored_strides");
    assert_eq!(
        fs::read_to_string(rerun.saved(&test).join("engine.log")).unwrap(),
        "read densely\n"
    );
}

/// Asserts that `new` has all that `old` has. The values of the `free` keys need only the same type.
fn assert_kept(old: &Value, new: &Value, path: &str, free: &[&str]) {
    assert_eq!(
        std::mem::discriminant(old),
        std::mem::discriminant(new),
        "{path}: {old} is now {new}"
    );
    match (old, new) {
        _ if free.contains(&path.rsplit('.').next().unwrap()) => {}
        (Value::Object(old), Value::Object(new)) => {
            for (key, value) in old {
                let now = new.get(key).unwrap_or_else(|| panic!("{path}.{key} is gone"));
                assert_kept(value, now, &format!("{path}.{key}"), free);
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            assert_eq!(old.len(), new.len(), "{path}: {old:?} is now {new:?}");
            old.iter().zip(new).for_each(|(old, new)| assert_kept(old, new, path, free));
        }
        _ => assert_eq!(old, new, "{path}"),
    }
}

#[test]
fn todays_report_has_every_key_and_figure_of_the_saved_one() {
    for (folder, ..) in failures() {
        let old = report_in(&stored(folder));
        let test = old["test"].as_str().unwrap();
        let mut rerun = Rerun::of(test);
        rerun.fails();
        let new = report_in(&rerun.saved(test));
        assert_eq!(new["version"], 1);

        // Wording may change, and so may the figures that the budget or the fusion passes decide.
        let mut free = vec!["headline", "replay", "rule", "rows", "headroom", "kernels"];
        free.extend((old["verdict"] == "wrong").then_some("outside"));
        assert_kept(&old, &new, folder, &free);

        let is_table =
            |table: &Value| serde_json::from_value::<Vec<Vec<String>>>(table.clone()).is_ok();
        let rows = new["rows"].as_array().unwrap();
        assert!(rows.iter().any(|row| is_table(&row["table"])), "{folder} has no table");
        for row in rows {
            assert!(
                row["label"].is_string() && (row["text"].is_string() || is_table(&row["table"])),
                "{row}"
            );
        }
    }
}

fn fills(g: &Graph) -> Expr {
    let fills = [
        ("normal", Fill::normal(3.0, 0.25)),
        ("uniform", Fill::uniform(-2.0, 5.0)),
        ("constant", Fill::constant(0.1)),
        ("values", Fill::values([0.1, -0.0, 7e4])),
        ("indices", Fill::indices(1000)),
        ("mask", Fill::mask(0.3)),
        ("set", Fill::normal(0.0, 1.0).set([1, 2], f64::NEG_INFINITY)),
        ("same_samples", Fill::uniform(0.0, 1.0).same_samples()),
        ("own_dtype", Fill::normal(0.0, 1.0).dtype(DType::F16)),
    ];
    for (name, fill) in fills {
        _ = g.sample(name, [3, 5], fill);
    }
    g.randn("randn", [3, 5])
}

/// The inputs of each fill, dtype and seed, by their names in the stored file.
pub fn seeded() -> Vec<(String, HostTensor)> {
    let mut tensors = vec![];
    for seed in [0, 1, 1 << 32, u64::MAX] {
        for dtype in FLOATS {
            for (name, input) in Case::with_seed(dtype, seed, fills).inputs().iter() {
                tensors.push((format!("{name}.{dtype}.{seed}"), input.clone()));
            }
        }
    }
    // Drawing in blocks or on threads would change only what lies far into a tensor.
    let long = Case::with_seed(DType::F64, 0, |g| {
        [g.randn("normal", [300_001]), g.sample("uniform", [300_001], Fill::uniform(0.0, 1.0))]
    });
    for (name, input) in long.inputs().iter() {
        let some = input.to_f64_vec().into_iter().step_by(20_000).collect();
        tensors.push((format!("long_{name}"), HostTensor::from_vec(some, [16])));
    }
    tensors
}

#[test]
fn seeds_give_the_same_values() {
    let (file, tensors) = (stored("seeded.safetensors"), seeded());
    assert_eq!(tensors.len(), names_in(&file).len());
    tensors.iter().for_each(|(name, tensor)| assert_stored(tensor, &file, name));
}

#[parity_test(
    dtypes(f16, bf16, f32, f64),
    stress,
    layouts,
    allow_inconclusive,
    variants(),
    kernels(record)
)]
#[ignore = "another test runs it"]
fn twisted(g: &Graph) -> [Expr; 2] {
    [g.randn("x", [3, 4]), g.sample("y", [4], Fill::normal(1.0, 2.0))]
}

/// The inputs that replay lines give for each stress family and layout, by their names in the stored file.
pub fn stressed() -> Vec<(String, HostTensor)> {
    let on_all = "large_mean negative_mean large huge small tiny subnormal constant large_constant zeros halves negative_zero";
    let on_one = "tail_spike nan_start nan_middle nan_end inf_start inf_middle inf_end neg_inf_start \
        neg_inf_middle neg_inf_end masked_first_half masked_second_half masked_row";
    let cases = (on_all.split(' ').map(|family| (format!("stress={family}"), "x")))
        .chain(on_one.split(' ').map(|family| (format!("stress={family}.0"), "x")))
        .chain(["large", "tail_spike"].map(|family| (format!("stress={family}.1"), "y")))
        .chain(
            ["transposed", "sliced", "broadcast"].map(|layout| (format!("layout={layout}"), "x")),
        )
        .chain([("plain".to_owned(), "x")]);
    let mut tensors = vec![];
    for (case, input) in cases {
        let mut rerun =
            Rerun::of("stored::twisted").env("PARITY_SEED", "3").env("PARITY_CASE", &case);
        rerun.passes();
        tensors
            .extend(FLOATS.map(|dtype| (format!("{case}.{dtype}"), rerun.recorded(dtype, input))));
    }
    tensors
}

#[test]
fn stress_and_layouts_give_the_same_values_in_place_of_normal_ones() {
    let (file, tensors) = (stored("stressed.safetensors"), stressed());
    assert_eq!(tensors.len(), names_in(&file).len());
    tensors.iter().for_each(|(name, tensor)| assert_stored(tensor, &file, name));
}

#[parity_test(stress, allow_inconclusive, variants(), kernels(record))]
#[ignore = "another test runs it"]
fn bounded(g: &Graph) -> [Expr; 3] {
    let uniform = g.sample("x", [4], Fill::uniform(0.5, 1.0));
    let constant = g.sample("constant", [4], Fill::constant(1.0));
    [uniform, constant, given(g, "given", &[1.0, 2.0, 3.0, 4.0])]
}
