//! Maintains `index.html`, which lists the latest result of every test.
//!
//! The page is the only store of these results, with one line of HTML for each test. Tests may run
//! in separate processes, so each test replaces its own line under a file lock. Failures are sorted
//! to the top.

use super::Report;
use super::html::{escape, head, tone};
use super::number::short;
use std::fs::{self, File};
use std::io;
use std::path::Path;

/// The start of each line of `index.html` that holds a test's result. The test's folder follows as
/// the `id`.
const ROW: &str = "<tr id=\"";

/// Adds or replaces a test's line in the index. `folder` is the test's folder, relative to `root`.
/// `is_ok` says whether the test ended as expected, which under `should_fail` means that it failed.
pub(crate) fn record(root: &Path, folder: &str, report: &Report, is_ok: bool) -> io::Result<()> {
    let (key, name) = (format!("{ROW}{}\"", escape(folder)), escape(&report.name));
    let (place, _) = folder.rsplit_once('/').unwrap_or_default();
    let test = if report.passed() {
        name
    } else {
        format!("<a href=\"./{}/report.html\">{name}</a>", escape(folder))
    };
    let (result, tone) = match (is_ok, report.passed()) {
        (true, true) => ("pass".to_owned(), "good"),
        (true, false) => (format!("{}, as expected", report.verdict()), "good"),
        (false, true) => ("passed, but should fail".to_owned(), "bad"),
        (false, false) => (report.verdict().to_string(), tone(report.verdict())),
    };
    let times =
        |x: f64| if x.is_finite() { format!("{}x", short(x)) } else { "no error".to_owned() };
    let line = format!(
        "{key}{}><td>{}</td><td>{test}</td><td class=\"{tone}\">{result}</td><td>{}</td><td>{}</td><td>{}</td></tr>",
        if is_ok { "" } else { " data-failed" },
        escape(place),
        report.headroom.map(times).unwrap_or_default(),
        report.coverage.resolution_in_words().unwrap_or_default(),
        escape(&report.coverage.not_checked_in_words().unwrap_or_default())
    );

    fs::create_dir_all(root)?;
    let lock = File::create(root.join(".lock"))?;
    lock.lock()?;
    let (path, draft) = (root.join("index.html"), root.join(".index.html"));
    let earlier = fs::read_to_string(&path).unwrap_or_default();
    let mut rows: Vec<&str> =
        earlier.lines().filter(|row| row.starts_with(ROW) && !row.starts_with(&key)).collect();
    let failed = rows.partition_point(|row| row.contains("\" data-failed>"));
    let (start, peers) = if is_ok { (failed, &rows[failed..]) } else { (0, &rows[..failed]) };
    rows.insert(start + peers.partition_point(|row| *row < line.as_str()), &line);
    let page = format!(
        "{}<p class=\"note\">The latest result of {} tests, of which {} failed. Headroom is the factor by which the errors \
         could grow and still pass. Resolution is the smallest relative error of a whole output that would have failed.</p>\n\
                 <table><tr><th>target</th><th>test</th><th>result</th><th>headroom</th><th>resolution</th>\
         <th>not checked</th></tr>\n{}\n</table>\n</html>\n",
        head("Parity tests"),
        rows.len(),
        failed + usize::from(!is_ok),
        rows.join("\n")
    );
    fs::write(&draft, page)?;
    fs::rename(draft, path)
}
