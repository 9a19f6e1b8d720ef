//! Saves a test's report and tensors. docs/reference/reports.md describes the file formats, which must stay
//! compatible because users keep the files.

use crate::checks::Judgement;
use crate::report::{NotChecked, Report, Row, RowContent, html, index};
use crate::{Case, HostTensor, Inputs};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::{fs, io};
use tensor_parity_kernels::tensor::file::to_safetensors;

/// The format version of `report.json` and of the tensor names in the safetensors files.
const FORMAT: u32 = 1;

/// A test's folder: `<package>/<target>/<test>` below the output folder.
pub(crate) struct TestFolder {
    root: PathBuf,
    relative: String,
}

/// The data of a run that is saved along with its report.
pub(crate) struct SavedRun<'a> {
    /// The graph with its references, and the inputs in the layouts that the backend received.
    /// `None` if the graph function failed.
    pub case: Option<(&'a Case, &'a Inputs)>,
    pub judgement: &'a Judgement,
    /// Whether there is enough memory to save the tensors.
    pub has_room: bool,
    pub seed: u64,
    pub replay: &'a str,
}

/// Turns `name` into a safe path component. A long name is truncated and gets a hash as a suffix.
fn file_name(name: &str) -> String {
    const MAX_BYTES: usize = 200;
    let mut safe =
        name.replace("::", ".").replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_");
    if safe.len() > MAX_BYTES {
        let sum =
            name.bytes().fold(0u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        safe = format!("{}-{sum:08x}", &safe[..safe.floor_char_boundary(MAX_BYTES)]);
    }
    if safe.starts_with('.') || safe.is_empty() { format!("_{safe}") } else { safe }
}

impl TestFolder {
    pub fn new(root: &Path, package: &str, target: &str, test: &str) -> Self {
        Self { root: root.to_owned(), relative: [package, target, test].map(file_name).join("/") }
    }

    fn path(&self) -> PathBuf {
        self.root.join(&self.relative)
    }

    /// Removes the files of an earlier run of the test.
    pub fn clear(&self) {
        _ = fs::remove_dir_all(self.path());
    }

    pub fn add_to_index(&self, report: &Report, is_ok: bool) -> io::Result<()> {
        index::record(&self.root, &self.relative, report, is_ok)
    }

    /// Saves a pass, for which only `report.json` is written.
    pub fn save_pass(&self, report: &Report, run: &SavedRun<'_>) -> io::Result<()> {
        fs::create_dir_all(self.path())?;
        fs::write(self.path().join("report.json"), format!("{:#}\n", json(report, run)))
    }

    /// Saves a failure, and returns the path of `report.html`. If the tensors cannot be serialised,
    /// it writes the other files and then returns an error.
    pub fn save(&self, report: &Report, run: &SavedRun<'_>) -> io::Result<PathBuf> {
        let mut files: Vec<(String, Vec<u8>)> =
            vec![("report.json".into(), format!("{:#}\n", json(report, run)).into())];
        let mut failure = None;
        if let Some((case, inputs)) = run.case.filter(|_| run.has_room) {
            let numbered = |prefix: &str, tensors: &[HostTensor]| -> Vec<_> {
                let names = (0..).map(|at| format!("{prefix}.{at}"));
                names.zip(tensors.iter().cloned()).collect()
            };
            let mut outputs = numbered("result", &run.judgement.outputs);
            if let Ok(eager) = case.try_eager() {
                outputs.extend(numbered("eager", eager));
                outputs.extend(numbered("exact", &case.try_exact().unwrap_or_default()));
            }
            let inputs =
                inputs.to_save().map(|(name, tensor)| (name.to_owned(), tensor.clone())).collect();
            let archives = [("inputs.safetensors", inputs), ("outputs.safetensors", outputs)];
            for (name, tensors) in archives {
                match to_safetensors(&tensors) {
                    Ok(contents) => files.push((name.into(), contents)),
                    Err(error) => failure = Some(io::Error::other(format!("{name}: {error}"))),
                }
            }
        }
        let of_layers = report.layers.files.iter().map(|(name, bytes)| (name, &bytes[..]));
        let attached = run.judgement.notes.files.iter().map(|(name, bytes)| (name, &bytes[..]));
        for (name, contents) in attached.chain(of_layers) {
            let is_taken =
                |name: &String| name == "report.html" || files.iter().any(|file| file.0 == *name);
            let mut names =
                std::iter::successors(Some(file_name(name)), |name| Some(format!("_{name}")));
            files.push((names.find(|name| !is_taken(name)).unwrap_or_default(), contents.to_vec()));
        }
        let names: Vec<String> = files.iter().map(|file| file.0.clone()).collect();
        let program = run.case.map(|(case, _)| case.program());
        let page = html::page(report, program, &run.judgement.notes.groups, &names);
        files.push(("report.html".into(), page.into()));
        fs::create_dir_all(self.path())?;
        for (name, contents) in &files {
            fs::write(self.path().join(name), contents)?;
        }
        failure.map_or(Ok(self.path().join("report.html")), Err)
    }
}

fn json(report: &Report, SavedRun { case, judgement, seed, replay, .. }: &SavedRun<'_>) -> Value {
    let row = |Row { label, body, .. }: &Row| match body {
        RowContent::Text(text) | RowContent::Verbatim(text) | RowContent::Unbroken(text) => {
            Some(json!({ "label": label, "text": text }))
        }
        RowContent::Table(cells) => Some(json!({ "label": label, "table": cells })),
        RowContent::Map(_) => None,
    };
    let tensor = |tensor: &HostTensor| json!({ "dtype": tensor.dtype().to_string(), "shape": tensor.shape() });
    let input = |(name, input): (&str, &HostTensor)| {
        let (strides, offset) = (input.strides(), input.offset());
        json!({ "name": name, "tensor": tensor(input), "strides": strides, "offset": offset })
    };
    let not_checked = |entry: &NotChecked| json!({ "reason": entry.reason, "count": entry.count, "text": entry.to_string() });
    let measured = judgement.outputs.iter().zip(&judgement.measured);
    let outputs = measured.zip(&report.outputs).map(|((output, measured), figures)| {
        json!({
            "tensor": tensor(output),
            "rule": measured.criteria.numeric.to_string(),
            "outside": figures.outside,
            "wrong_nonfinite": figures.wrong_nonfinite,
            "not_judged": figures.not_judged,
        })
    });
    json!({
        "version": FORMAT,
        "test": report.name,
        "verdict": report.verdict().to_string(),
        "findings": report.verdicts.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "headline": report.headline,
        "headroom": report.headroom,
        "resolution": report.resolution(),
        "not_checked": report.not_checked().iter().map(not_checked).collect::<Vec<_>>(),
        "kernels": report.kernels,
        "seed": seed.to_string(),
        "replay": replay,
        "inputs": case.iter().flat_map(|(_, inputs)| inputs.iter()).map(input).collect::<Vec<_>>(),
        "outputs": outputs.collect::<Vec<_>>(),
        "rows": report.rows.iter().filter_map(row).collect::<Vec<_>>(),
    })
}
