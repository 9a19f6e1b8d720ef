//! Decides whether the undefined values that kernels have read matter. Both the client and the
//! machine compile this file.
//!
//! Correct kernels often read an undefined value and then drop it, such as the padding of a tile in
//! shared memory. So the kernels are run again with other values in its place, and there is a fault
//! only if a result changes.

use crate::job::{Fault, Filler, UndefinedValue};

/// The other values that undefined bits are given: a large number in every float type, its
/// negative, and zero.
pub(crate) const OTHER_PATTERNS: [u16; 3] = [0x7b7b, 0xfb7b, 0];

/// The most instructions that get a run of their own, to find the one whose undefined value matters.
const MAX_SUSPECTS: usize = 32;

/// `changes_result` runs the kernels with another filler than [`Filler::NAN`].
pub(crate) fn check(
    undefined: &[UndefinedValue],
    mut changes_result: impl FnMut(Filler) -> bool,
) -> Result<(), Fault> {
    let Some(first) = undefined.first() else { return Ok(()) };
    let mut fillers = OTHER_PATTERNS.into_iter().map(|pattern| Filler { pattern, only_line: None });
    let Some(filler) = fillers.find(|&filler| changes_result(filler)) else { return Ok(()) };
    let matters = |value: &&UndefinedValue| {
        undefined.len() == 1 || changes_result(Filler { only_line: Some(value.line), ..filler })
    };
    let culprit = undefined.iter().take(MAX_SUSPECTS).find(matters);
    Err(Fault::memory(format!("the result depends on {}", culprit.unwrap_or(first).description)))
}
