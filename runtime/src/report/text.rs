//! Formats a report for a terminal that is 100 columns wide.

use super::{Report, RowContent};
use crate::Verdict;

const WIDTH: usize = 100;
/// The terminal column at which the text of a report row starts, to the right of its label.
const MARGIN: usize = 12;

pub(super) fn render(report: &Report, has_color: bool) -> String {
    let paint = |code: &str, text: &str| {
        if has_color { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    };
    let title = printable(&format!("{}: {}", report.name, report.headline));
    let mut lines = match report.verdict() {
        Verdict::Pass => vec![paint("32", &title)],
        verdict => {
            let color = if verdict <= Verdict::Rounding { "1;33" } else { "1;31" };
            let indented = |(at, line): (usize, String)| {
                paint(color, &format!("{}{line}", if at == 0 { "" } else { "    " }))
            };
            wrap(&title, WIDTH, WIDTH - 4).into_iter().enumerate().map(indented).collect()
        }
    };
    for row in &report.rows {
        let width = WIDTH - MARGIN;
        let fitted =
            |line: String| if fits(&line) { vec![line] } else { wrap(&line, width, width) };
        let body = match &row.body {
            RowContent::Text(text) => wrap(&printable(text), width, width),
            RowContent::Table(cells) => table(cells, width),
            RowContent::Verbatim(text) => text.lines().map(printable).flat_map(fitted).collect(),
            RowContent::Unbroken(text) => vec![printable(text)],
            RowContent::Map(lines) => lines.clone(),
        };
        for (at, line) in body.iter().enumerate() {
            let label = if at == 0 { &row.label } else { "" };
            let gap = " ".repeat((MARGIN - 2).saturating_sub(label.len()).max(1));
            let label = if label.is_empty() { String::new() } else { paint("1", label) };
            lines.push(format!("  {label}{gap}{line}").trim_end().to_owned());
        }
    }
    lines.join("\n")
}

/// True if `text` fits on one terminal line beside the label of a report row.
pub(super) fn fits(text: &str) -> bool {
    len(text) <= WIDTH - MARGIN
}

fn len(text: &str) -> usize {
    text.chars().count()
}

/// Escapes control characters. Names and messages come from users, and must not be able to send
/// escape sequences to the terminal.
fn printable(text: &str) -> String {
    let safe = |c: char| match c {
        '\t' => "    ".to_owned(),
        _ if c.is_control() => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(safe).collect()
}

/// Wraps `text` at spaces, avoiding breaks inside brackets or backticks where possible. The first
/// line may be `first_width` long, and the others `width`.
fn wrap(text: &str, first_width: usize, width: usize) -> Vec<String> {
    let mut pieces: Vec<String> = vec![];
    for word in text.split(' ') {
        let is_open = |piece: &str| {
            piece.matches('[').count() > piece.matches(']').count()
                || piece.matches('`').count() % 2 == 1
        };
        match pieces.last_mut() {
            Some(last) if is_open(last) && len(last) + len(word) < width / 2 => {
                *last += &format!(" {word}")
            }
            _ => {
                pieces.extend(word.chars().collect::<Vec<_>>().chunks(width).map(String::from_iter))
            }
        }
    }
    let mut lines: Vec<String> = vec![];
    for piece in pieces {
        let limit = if lines.len() == 1 { first_width } else { width };
        match lines.last_mut() {
            Some(line) if len(line) + 1 + len(&piece) <= limit => *line += &format!(" {piece}"),
            _ => lines.push(piece),
        }
    }
    lines
}

/// Lays out `cells` in aligned columns. Columns that do not fit in `width` continue in a further
/// table below, which repeats the first column. A cell longer than half of `width` keeps only its
/// end.
fn table(cells: &[Vec<String>], width: usize) -> Vec<String> {
    let shorten = |cell: &String| match printable(cell) {
        long if len(&long) > width / 2 - 1 => {
            format!("..{}", long.chars().skip(len(&long) + 3 - width / 2).collect::<String>())
        }
        cell => cell,
    };
    let cells: Vec<Vec<String>> =
        cells.iter().map(|row| row.iter().map(shorten).collect()).collect();
    let widths: Vec<usize> = (0..cells[0].len())
        .map(|at| cells.iter().map(|row| len(&row[at]) + 2).max().unwrap_or(0))
        .collect();
    let mut parts = vec![vec![0]];
    for at in 1..widths.len() {
        let part = parts.last_mut().expect("there is one");
        if part.iter().map(|&column| widths[column]).sum::<usize>() + widths[at] <= width + 2 {
            part.push(at);
        } else {
            parts.push(vec![0, at]);
        }
    }
    let line = |row: &Vec<String>, part: &[usize]| {
        part.iter().map(|&at| format!("{:1$}", row[at], widths[at])).collect()
    };
    parts.iter().flat_map(|part| cells.iter().map(|row| line(row, part))).collect()
}
