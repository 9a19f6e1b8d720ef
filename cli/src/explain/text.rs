//! Words the results for a terminal.

use super::Summary;
use super::difference::{Accuracy, Closer, Difference};
use super::outcome::{Explanation, Judgement, Outcome};
use std::collections::BTreeMap;

/// The most outputs that are listed for one call. `--json` has them all.
const MAX_OUTPUTS: usize = 4;

/// The name of an outcome, and what it means.
fn words(outcome: Outcome) -> (&'static str, &'static str) {
    match outcome {
        Outcome::Identical => ("identical", "the compiled and the eager result are the same"),
        Outcome::Rounding => ("rounding", "both results are as close to exact as rounding allows"),
        Outcome::Bug => ("bug", "rounding does not explain the compiled result"),
        Outcome::EagerWrong => ("eager is wrong", "rounding does not explain the eager result"),
        Outcome::Inconclusive => ("inconclusive", "on these inputs, rounding could hide a bug"),
        Outcome::NotJudged => ("not judged", "there is no verdict"),
    }
}

pub fn of_call(call: &Explanation) -> String {
    let (name, meaning) = words(call.verdict);
    let head = format!("\n{}, `{}` at {}", call.title, call.function, call.line);
    if let Some(number) = call.same_as {
        return format!("{head}: {name}, as in call {number}");
    }
    let mut rows = vec![("verdict", format!("{name}: {meaning}"))];
    rows.extend(call.reason.clone().map(|reason| ("reason", reason)));
    let differing = Vec::from_iter(call.outputs.iter().filter(|output| output.differing > 0));
    for output in differing.iter().take(MAX_OUTPUTS) {
        rows.extend([("differs", difference(output)), ("accuracy", accuracy(output))]);
    }
    if differing.len() > MAX_OUTPUTS {
        rows.push(("", format!("{} more outputs differ", differing.len() - MAX_OUTPUTS)));
    }
    // A report on a wrong Inf or NaN has these steps itself.
    if failures(call).all(|judgement| judgement.verdict != "nonfinite") {
        rows.push(("Inf, NaN", call.nonfinite.join("\n")));
    }
    if let (Outcome::Identical | Outcome::Rounding, Some(compiled)) = (call.verdict, &call.compiled)
    {
        rows.extend([
            ("budget", strength(compiled)),
            ("left out", compiled.not_checked.join("\n")),
        ]);
    }
    rows.extend(call.notes.iter().map(|note| ("note", note.clone())));
    let rows = rows.iter().flat_map(|(label, text)| {
        text.lines()
            .enumerate()
            .map(move |(at, line)| format!("\n  {:9} {line}", if at == 0 { label } else { "" }))
    });
    let reports = failures(call).map(|judgement| format!("\n\n{}", judgement.report.trim()));
    [head].into_iter().chain(rows).chain(reports).collect()
}

/// The reports that explain the outcome.
fn failures(call: &Explanation) -> impl Iterator<Item = &Judgement> {
    let chosen = match call.verdict {
        Outcome::Bug | Outcome::Inconclusive => [&call.compiled, &call.eager],
        Outcome::EagerWrong => [&call.eager, &None],
        _ => [&None, &None],
    };
    let most = if call.verdict == Outcome::Bug { 2 } else { 1 };
    chosen.into_iter().flatten().filter(|judgement| judgement.verdict != "pass").take(most)
}

fn difference(output: &Difference) -> String {
    let Difference { name, dtype, shape, differing, largest, .. } = output;
    let size = match largest {
        0.0 => "in Inf or NaN".into(),
        1e-3..1e6 => format!("by up to {}", *largest as f32),
        _ => format!("by up to {largest:.2e}"),
    };
    format!(
        "{name}, {dtype} {shape:?}: {differing} of {} elements, {size}",
        shape.iter().product::<usize>()
    )
}

fn accuracy(output: &Difference) -> String {
    let error = |accuracy: Accuracy| match accuracy.wrong_nonfinite {
        0 => format!("RMS error {:.2e}", accuracy.rms_error),
        count => format!("Inf or NaN wrong in {count} elements"),
    };
    let (compiled, eager) = (error(output.compiled), error(output.eager));
    match output.closer {
        Closer::Compiled => {
            format!("compiled ({compiled}) is closer to exact than eager ({eager})")
        }
        Closer::Eager => format!("eager ({eager}) is closer to exact than compiled ({compiled})"),
        Closer::Neither => format!("both are equally close to exact ({eager})"),
    }
}

/// How much a pass of the budget shows.
fn strength(judgement: &Judgement) -> String {
    let finite = |x: Option<f64>| x.filter(|x| x.is_finite());
    let headroom =
        finite(judgement.headroom).map(|x| format!("the compiled result has {x:.1}x headroom"));
    let resolution = finite(judgement.resolution)
        .map(|x| format!("a relative error of {x:.1e} would have failed"));
    let parts = Vec::from_iter(headroom.into_iter().chain(resolution));
    if judgement.verdict == "pass" {
        parts.join(", and ")
    } else {
        "it cannot tell whether both are right".into()
    }
}

pub fn of_summary(summary: &Summary) -> String {
    let mut counts = BTreeMap::<Outcome, usize>::new();
    summary.calls.iter().for_each(|call| *counts.entry(call.verdict).or_default() += 1);
    let counts = Vec::from_iter(
        counts.iter().map(|(&outcome, count)| format!("{count} {}", words(outcome).0)),
    );
    let mut lines = vec![match counts.is_empty() {
        true => {
            "\nNothing was judged: no call of something that `torch.compile` returned was recorded."
                .into()
        }
        false => format!("\nVerdicts: {}.", counts.join(", ")),
    }];
    if let Some(activity) = &summary.emulator {
        lines.insert(
            0,
            format!("\nThere is no GPU, so the script ran on the emulator.{}", activity.text()),
        );
    }
    let skipped =
        summary.script.calls.saturating_sub(summary.calls.last().map_or(0, |call| call.number));
    lines.extend((skipped > 0).then(|| format!("Calls that --max-calls has left out: {skipped}.")));
    lines.extend(
        summary.script.ending.iter().map(|ending| format!("The script ended with {ending}")),
    );
    lines.extend(summary.tests.iter().map(|tests| {
        format!("The tests are in {}. `cargo test` in that package runs them.", tests.display())
    }));
    lines.join("\n")
}
