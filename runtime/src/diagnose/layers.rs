//! The report rows that say which layer of a failing model is wrong.

use crate::Report;
use crate::checks::{Trial, layers};
use crate::report::Row;

/// Has the backend judge a failing model one layer at a time, and returns the report rows about
/// that. The plot and any attached files are stored in `report`. Returns no rows if the backend
/// exposes no layers.
pub(super) fn rows(trial: &Trial<'_>, output: usize, report: &mut Report) -> Vec<Row> {
    let mut found = match layers::judge(trial, output, true) {
        Ok(found) => found,
        Err(error) => {
            let text = format!("not found, since the search stopped: {error}");
            return vec![Row::text("layer", text)];
        }
    };
    let mut rows = Vec::from_iter(found.rows.drain(..).map(Row::from));
    if let count @ 1.. = found.ratios.len()
        && rows.iter().all(|row| row.label != "layer")
    {
        let text = match found.culprit {
            Some(at) => format!("`{}` is beyond its budget", found.ratios[at].0),
            None => format!("none of the {count} that the engine exposes is beyond its budget"),
        };
        rows.insert(0, Row::text("layer", text));
    }
    report.layers = found;
    rows
}
