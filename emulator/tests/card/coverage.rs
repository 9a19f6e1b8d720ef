//! Finds the opcodes and modifiers that the emulator's source names, and that no probe has.

use crate::{Result, tables};
use std::collections::BTreeSet;
use std::fs;

const ISA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/machine/isa");

/// The methods of the emulator's `Decoder` that take modifiers by name.
const CONSUMERS: [&str; 5] = [".flag(", ".one_of(", ".all_of(", ".has(", ".ty_in("];

/// These end a kernel with an error, and so give no results to compare.
const FAULTING: [&str; 2] = ["trap", "brkpt"];

/// The words in the string literals of some code.
fn quoted_words(code: &str) -> impl Iterator<Item = &str> {
    code.split('"').skip(1).step_by(2).flat_map(str::split_whitespace)
}

/// The names of the instructions of all probes, such as `add.rn.f32`.
fn instructions() -> impl Iterator<Item = &'static str> {
    let statements = tables::probes().iter().flat_map(|probe| probe.kernel.text.split(';'));
    statements.filter_map(|statement| {
        let is_prefix = |word: &&str| word.starts_with(['@', '{']) || word.ends_with(':');
        statement.split_whitespace().find(|word| !is_prefix(word))
    })
}

pub fn missing_opcodes() -> Result<Vec<String>> {
    let source = fs::read_to_string(format!("{ISA}/mod.rs"))?;
    let (_, arms) = source.split_once("match d.opcode {").ok_or("`by_family` has changed")?;
    let mut named = BTreeSet::new();
    // An arm's pattern is what stands between the previous arm's end and its own guard or arrow.
    for before_arrow in arms.rsplit("=>").skip(1) {
        let before_guard = before_arrow.split(" if ").next().unwrap_or_default();
        let pattern = before_guard.rsplit([',', '}']).next().unwrap_or_default().trim();
        if !pattern.ends_with(['"', '_']) {
            return Err(format!("`by_family` must name each opcode, but has `{pattern}`").into());
        }
        named.extend(quoted_words(pattern));
    }
    let probed = instructions().filter_map(|name| name.split('.').next());
    Ok(named.difference(&probed.chain(FAULTING).collect()).map(ToString::to_string).collect())
}

pub fn missing_modifiers() -> Result<Vec<String>> {
    let mut source = String::new();
    for file in fs::read_dir(ISA)? {
        source += &fs::read_to_string(file?.path())?;
    }
    let calls = CONSUMERS.iter().flat_map(|consumer| source.split(consumer).skip(1));
    let named =
        BTreeSet::from_iter(calls.filter_map(|call| call.split(')').next()).flat_map(quoted_words));
    let probed = instructions().flat_map(|name| name.split('.').skip(1));
    Ok(named.difference(&probed.collect()).map(ToString::to_string).collect())
}
