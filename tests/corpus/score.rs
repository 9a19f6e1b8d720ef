//! Scores the default verdict on a corpus of labelled outputs.
//!
//! `cargo run --example score_corpus -- FOLDER`, where FOLDER or its `data` holds `labels.tsv` and a
//! `GRAPH.DTYPE.safetensors` for each graph. It fails on any false alarm or missed fault.

mod graphs;

use std::path::PathBuf;
use std::process::ExitCode;
use tensor_parity::prelude::*;

fn main() -> Result<ExitCode, Error> {
    let folder = PathBuf::from(
        std::env::args_os().nth(1).ok_or_else(|| Error::new("give the corpus folder"))?,
    );
    let folder = if folder.join("data").is_dir() { folder.join("data") } else { folder };
    let labels = folder.join("labels.tsv");
    let labels = std::fs::read_to_string(&labels)
        .map_err(|error| Error::new(format!("{}: {error}", labels.display())))?;

    let (mut sound, mut faulty) = (vec![], vec![]);
    for line in labels.lines().skip(1) {
        let [graph, dtype, candidate, label @ ("sound" | "fault")] =
            line.split('\t').collect::<Vec<_>>()[..]
        else {
            return Err(Error::new(format!("labels.tsv has the line {line:?}")));
        };
        let file = folder.join(format!("{graph}.{dtype}.safetensors"));
        let output = HostTensor::load_named(&file, &format!("out.{candidate}"))?;
        let case = Case::new(output.dtype(), |g| {
            let stored = |name: &str, _: &[usize], _| {
                g.input(name, HostTensor::load_named(&file, &format!("in.{name}")).unwrap())
            };
            graphs::graph(graph, &stored, 1, 0)
                .ok_or(format!("there is no graph {graph:?}, only {:?}", graphs::NAMES))
        });
        let report = case.judge(&[output]);
        // A fault is caught only if it is called one.
        let is_right = if label == "sound" {
            report.passed()
        } else {
            matches!(report.verdict(), Verdict::Wrong | Verdict::NonFinite)
        };
        if !is_right {
            println!("{line}\n{report}\n");
        }
        let margin = if report.verdict() == Verdict::NonFinite {
            0.0
        } else {
            report.headroom().unwrap_or(0.0)
        };
        if label == "sound" { &mut sound } else { &mut faulty }.push((
            is_right,
            margin,
            line.replace('\t', " "),
        ));
    }

    let mistakes = |scored: &[(bool, f64, String)]| scored.iter().filter(|score| !score.0).count();
    println!(
        "{} false alarms of {}, {} missed faults of {}",
        mistakes(&sound),
        sound.len(),
        mistakes(&faulty),
        faulty.len()
    );
    let by_margin = |a: &&(bool, f64, String), b: &&(bool, f64, String)| a.1.total_cmp(&b.1);
    if let (Some(nearest), Some(slightest)) =
        (sound.iter().min_by(by_margin), faulty.iter().max_by(by_margin))
    {
        println!(
            "least headroom: {:.2}x ({}); slightest fault: {:.2}x its limit ({})",
            nearest.1,
            nearest.2,
            1.0 / slightest.1,
            slightest.2
        );
    }
    Ok(if mistakes(&sound) + mistakes(&faulty) == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
