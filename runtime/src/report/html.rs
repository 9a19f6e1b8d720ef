//! Formats a failure as `report.html`, a self-contained page without scripts.

use super::number::{counted, label};
use super::picture::{BINS, ErrorMap, bin};
use super::{Report, RowContent};
use crate::Verdict;
use tensor_parity_kernels::graph::Program;

/// The page lists at most this many of the graph's operations.
const MAX_NODES: usize = 400;

/// Escapes `text` for use between tags or in a quoted attribute. Line breaks are escaped too, since
/// `index.html` keeps each test on one line.
pub(super) fn escape(text: &str) -> String {
    let safe = |c: char| match "<>&\"'".contains(c) || c.is_control() {
        true => format!("&#{};", u32::from(c)),
        false => c.to_string(),
    };
    text.chars().map(safe).collect()
}

/// The start of a page, up to and including its heading.
pub(super) fn head(title: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{0}</title>\n<style>\n{1}</style>\n<h1>{0}</h1>\n",
        escape(title),
        include_str!("page.css")
    )
}

/// The CSS class that colours a verdict.
pub(super) fn tone(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "good",
        Verdict::Rounding | Verdict::Inconclusive => "mild",
        _ => "bad",
    }
}

/// The whole text of `report.html`. `groups` holds the node indices of each fused kernel, and
/// `files` the names of the saved files that the page links to.
pub(crate) fn page(
    report: &Report,
    program: Option<&Program>,
    groups: &[Vec<usize>],
    files: &[String],
) -> String {
    let mut page = head(&report.name);
    let (tone, headline) = (tone(report.verdict()), prose(&report.headline));
    page += &format!("<p class=\"headline {tone}\">{headline}</p>\n<dl>\n");
    for row in &report.rows {
        let body = match &row.body {
            RowContent::Text(text) => prose(text),
            RowContent::Table(cells) => table(cells),
            RowContent::Verbatim(text) | RowContent::Unbroken(text) => {
                format!("<pre>{}</pre>", escape(text))
            }
            RowContent::Map(_) => continue,
        };
        page += &format!("<dt>{}</dt><dd>{body}</dd>\n", escape(&row.label));
    }
    page += "</dl>\n";
    page.extend(report.layers.plot());
    page.extend(report.pictures.iter().map(error_plots));
    page.extend(program.map(|program| graph(program, groups)));
    let link = |file: &String| format!("<a href=\"./{0}\">{0}</a>", escape(file));
    let links = files.iter().map(link).collect::<Vec<_>>().join(", ");
    page + &format!("<h2>Files</h2>\n<p>{links}</p>\n</html>\n")
}

/// Escapes `text`, and turns the parts between backticks into `<code>` elements.
fn prose(text: &str) -> String {
    let piece = |(at, piece): (usize, &str)| {
        if at % 2 == 1 { format!("<code>{}</code>", escape(piece)) } else { escape(piece) }
    };
    text.split('`').enumerate().map(piece).collect()
}

fn table_row(cells: &[String], tag: &str) -> String {
    let cells = cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell)));
    format!("<tr>{}</tr>", cells.collect::<String>())
}

fn table(cells: &[Vec<String>]) -> String {
    let rows =
        cells.iter().enumerate().map(|(at, row)| table_row(row, if at == 0 { "th" } else { "td" }));
    format!("<table>{}</table>", rows.collect::<String>())
}

/// The heat map and the histogram of one output's errors.
fn error_plots(picture: &ErrorMap) -> String {
    let grid = picture.ratios.grid(64, 256);
    let mut cells = String::new();
    for (y, row) in grid.iter().enumerate() {
        let mut x = 0;
        for run in row.chunk_by(|&a, &b| bin(a) == bin(b)) {
            cells += &format!(
                "<rect class=\"b{}\" x=\"{x}\" y=\"{y}\" width=\"{}\" height=\"1\"/>",
                bin(run[0]),
                run.len()
            );
            x += run.len();
        }
    }
    let counts = picture.ratios.histogram(&BINS);
    let most = counts.iter().copied().max().unwrap_or(0) as f64;
    let bar = |(at, count): (usize, &usize)| {
        let range = match at {
            0 => "no error".to_owned(),
            _ if BINS[at].is_infinite() => "more, or a wrong Inf or NaN".to_owned(),
            _ => format!("up to {}", BINS[at]),
        };
        let width = 100.0 * (*count as f64).ln_1p() / most.ln_1p();
        format!(
            "<tr><td>{range}</td><td>{count}</td><td><div class=\"bar b{at}\" style=\"width:{width:.1}%\"></div></td></tr>"
        )
    };
    format!(
        "<h2>Errors of {title}</h2>\n\
                 <figure><svg class=\"map\" role=\"img\" aria-label=\"heat map\" viewBox=\"0 0 {width} {height}\" \
         height=\"{pixels}\" preserveAspectRatio=\"none\">{cells}</svg>\n\
         <figcaption>Heat map of {rows} by {columns}, with the last axis across. A cell shows its worst element, in the \
         colours below: blue is within the allowed error, and orange to red exceeds it.</figcaption></figure>\n\
         <figure><table class=\"bins\">{bars}</table>\n\
         <figcaption>Histogram of each error divided by the allowed error. The bars are on a logarithmic scale.</figcaption></figure>\n",
        title = prose(&picture.title),
        width = grid.first().map_or(0, Vec::len),
        height = grid.len(),
        pixels = (grid.len() * 24).min(320),
        rows = counted(picture.ratios.rows, "row"),
        columns = counted(picture.ratios.columns, "column"),
        bars = counts.iter().enumerate().map(bar).collect::<String>(),
    )
}

/// Lists the graph's operations. Operations that were fused into one kernel share a box.
fn graph(program: &Program, groups: &[Vec<usize>]) -> String {
    let listing = |ids: &[usize]| {
        let row = |&id: &usize| {
            let node = &program.nodes()[id];
            let operands: Vec<String> =
                node.operands().iter().map(|operand| format!("%{operand}")).collect();
            let output = program.outputs().iter().position(|&output| output == id);
            let output = output.map(|at| format!("output {at}")).unwrap_or_default();
            let call = format!("{} {}", label(node), operands.join(", "));
            let result = format!("{} {:?}", node.dtype(), node.shape());
            table_row(&[format!("%{id}"), call, result, node.source_line(), output], "td")
        };
        let rows: String = ids.iter().filter(|&&id| id < MAX_NODES).map(row).collect();
        format!("<table>{rows}</table>")
    };
    let count = program.nodes().len();
    let is_unfused = |id: &usize| !groups.iter().any(|group| group.contains(id));
    let unfused: Vec<usize> = (0..count.min(MAX_NODES)).filter(is_unfused).collect();
    let mut text = format!("<h2>Graph</h2>\n{}\n", listing(&unfused));
    for (at, group) in
        groups.iter().enumerate().filter(|(_, group)| group.iter().any(|&id| id < MAX_NODES))
    {
        text += &format!(
            "<div class=\"kernel\"><span class=\"note\">kernel {} of {}</span>{}</div>\n",
            at + 1,
            groups.len(),
            listing(group)
        );
    }
    if count > MAX_NODES {
        text += &format!(
            "<p class=\"note\">These are the first {MAX_NODES} of {count} operations.</p>\n"
        );
    }
    text
}
