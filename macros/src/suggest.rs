//! Errors for misspelt names.

use syn::{Error, Ident, Result};

/// The position of `word` among `known`, or an error that suggests the nearest one.
pub fn find(word: &Ident, what: &str, known: &[&str]) -> Result<usize> {
    let text = word.to_string();
    known.iter().position(|name| *name == text).ok_or_else(|| {
        let nearest = known.iter().map(|name| (distance(&text.to_lowercase(), name), name)).min();
        let help = match nearest {
            Some((edits, name)) if edits <= (text.len() / 3).max(1) => {
                format!("did you mean `{name}`?")
            }
            _ => format!("expected one of: {}", known.join(", ")),
        };
        Error::new(word.span(), format!("unknown {what} `{text}`; {help}"))
    })
}

/// The number of insertions, deletions, replacements and swaps of neighbours from `a` to `b`.
fn distance(a: &str, b: &str) -> usize {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let mut table: Vec<Vec<usize>> =
        (0..=a.len()).map(|i| (0..=b.len()).map(|j| i + j).collect()).collect();
    for (i, j) in (1..=a.len()).flat_map(|i| (1..=b.len()).map(move |j| (i, j))) {
        let replaced = table[i - 1][j - 1] + usize::from(a[i - 1] != b[j - 1]);
        table[i][j] = replaced.min(table[i - 1][j] + 1).min(table[i][j - 1] + 1);
        if i > 1 && j > 1 && (a[i - 1], a[i - 2]) == (b[j - 2], b[j - 1]) {
            table[i][j] = table[i][j].min(table[i - 2][j - 2] + 1);
        }
    }
    table[a.len()][b.len()]
}
