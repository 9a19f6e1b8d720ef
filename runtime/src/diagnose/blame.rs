//! Finds the switches of a backend (optimisations that can be turned off, such as fusion passes)
//! that cause a failure.

use crate::backend::Switch;
use crate::checks::Trial;
use crate::report::Cause;
use tensor_parity_kernels::Result;

/// Finds the optimisations (`switches`) that a failure depends on, by rerunning the backend with
/// each one off alone, and then with all of them off. Returns `None` if the test fails in every one
/// of these runs.
pub(super) fn blamed_switches(trial: &Trial<'_>, switches: &[Switch]) -> Result<Option<Cause>> {
    let alone = fixing_alone(trial, switches)?;
    if !alone.is_empty() {
        let text = format!("pass {}: the test passes without it", quoted(&alone, " or "));
        return Ok(Some(cause(&alone, text)));
    }
    let all: Vec<&str> = switches.iter().map(|switch| &*switch.name).collect();
    if all.len() < 2 || !trial.passes_without(&all)? {
        return Ok(None);
    }
    let needed = minimal_set(trial, &all)?;
    let text = format!("passes {}: the test passes without them", quoted(&needed, " and "));
    Ok(Some(cause(&needed, text)))
}

/// The optimisations for which turning off just that one makes the test pass. They are tried in
/// groups of equal `Switch::rank`, lowest first, and the search stops at the first group that has
/// one.
fn fixing_alone<'a>(trial: &Trial<'_>, switches: &'a [Switch]) -> Result<Vec<&'a str>> {
    let mut ranked: Vec<&Switch> = switches.iter().collect();
    ranked.sort_by_key(|switch| switch.rank);
    let mut blamed = vec![];
    for peers in ranked.chunk_by(|a, b| a.rank == b.rank) {
        for Switch { name, .. } in peers {
            blamed.extend(trial.passes_without(&[name])?.then_some(name.as_str()));
        }
        if !blamed.is_empty() {
            break;
        }
    }
    Ok(blamed)
}

/// A minimal set of optimisations that must be off for the test to pass. Starting with `all` off,
/// it turns each one on again, and leaves it on if the test still passes.
fn minimal_set<'a>(trial: &Trial<'_>, all: &[&'a str]) -> Result<Vec<&'a str>> {
    let mut off = all.to_vec();
    for name in all {
        let others: Vec<&str> = off.iter().copied().filter(|other| other != name).collect();
        if trial.passes_without(&others)? {
            off = others;
        }
    }
    Ok(off)
}

fn cause(names: &[&str], text: String) -> Cause {
    let switches = names.iter().map(|&name| name.to_owned()).collect();
    Cause { switches, ..Cause::new("switches", &[], text) }
}

/// Puts each name in backticks, and joins the names with `separator`.
pub(super) fn quoted(names: &[&str], separator: &str) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(separator)
}
