//! Rewrites a shader so that its out-of-bounds accesses can be detected.
//!
//! A wgpu adapter silently clamps such an index, or drops the access. So each runtime-sized array
//! is bound with a guard region of known bits after its data (see `buffers`), and the source is
//! changed in two ways: every index beyond the data leads into the guard, and `arrayLength` does
//! not count the guard.

use crate::reflect::{ShaderVariable, functions};
use wgpu::naga::{Expression, Function, Handle, Module, TypeInner};

/// The name of the WGSL function that is added to a shader to clamp an index. It is used instead of
/// `min`, since no local name hides it and no constant is folded through it.
const AT_MOST: &str = "tensor_parity_at_most";

/// The kinds of text that are inserted into a shader. Their order decides between two at the same
/// offset, as when an `arrayLength` call starts or ends an index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Insertion {
    IndexStart,
    Length,
    IndexEnd,
}

/// Rewrites `source` so that an out-of-bounds index lands in the guard region after a buffer's
/// data, where it is detected. Line numbers stay the same. `bound` pairs each variable with the
/// size of its data in bytes.
pub(crate) fn guarded(source: &str, module: &Module, bound: &[(&ShaderVariable, usize)]) -> String {
    let mut insertions = vec![];
    let mut insert = |at: usize, kind, text: String| insertions.push((at, kind, text));
    for function in functions(module) {
        // For a pointer to a runtime-sized array, the size of its data and its stride, in bytes.
        let array = |pointer| {
            let global = function.originating_global(pointer)?;
            let (variable, bytes) = bound.iter().find(|(variable, _)| variable.handle == global)?;
            let stride = variable.stride.filter(|_| is_unsized_array(module, function, pointer))?;
            Some((bytes - variable.fixed, stride))
        };
        for (handle, expression) in function.expressions.iter() {
            let Some(span) = function.expressions.get_span(handle).to_range() else { continue };
            match *expression {
                Expression::ArrayLength(pointer) if let Some((bytes, stride)) = array(pointer) => {
                    let (end, len) = (end_of_call(source, span.start), bytes / stride);
                    insert(span.start, Insertion::Length, format!("{AT_MOST}("));
                    insert(end, Insertion::Length, format!(", {len}u)"));
                }
                // A runtime-sized array is never inside another array, so the first bracket opens
                // this access's index.
                Expression::Access { base, .. }
                    if let (Some((bytes, stride)), Some(bracket)) =
                        (array(base), source[span.clone()].find('[')) =>
                {
                    let (start, first_in_guard) =
                        (span.start + bracket + 1, bytes.div_ceil(stride));
                    insert(start, Insertion::IndexStart, format!("{AT_MOST}(u32("));
                    insert(span.end - 1, Insertion::IndexEnd, format!("), {first_in_guard}u)"));
                }
                _ => {}
            }
        }
    }
    insertions.sort();
    let mut text = source.to_owned();
    insertions.into_iter().rev().for_each(|(at, _, new)| text.insert_str(at, &new));
    format!(
        "{text}\nfn {AT_MOST}(at: u32, most: u32) -> u32 {{ if at < most {{ return at; }} return most; }}\n"
    )
}

/// The offset just after the closing parenthesis of the call that begins at `start`.
fn end_of_call(source: &str, start: usize) -> usize {
    let mut depth = 0;
    let closes = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ')' && depth == 0
    };
    source[start..].find(closes).map_or(source.len(), |at| start + at + 1)
}

/// True if `pointer`, into a buffer that ends in a runtime-sized array, points to that array: it is
/// the whole variable, or the last member of the variable's struct.
fn is_unsized_array(module: &Module, function: &Function, pointer: Handle<Expression>) -> bool {
    // For a global variable, its number of members, or 0 if it is not a struct.
    let members = |pointer| {
        let Expression::GlobalVariable(global) = function.expressions[pointer] else { return None };
        match &module.types[module.global_variables[global].ty].inner {
            TypeInner::Struct { members, .. } => Some(members.len()),
            _ => Some(0),
        }
    };
    match function.expressions[pointer] {
        Expression::AccessIndex { base, index } => members(base) == Some(index as usize + 1),
        _ => members(pointer) == Some(0),
    }
}
