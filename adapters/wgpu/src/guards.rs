//! Sending a stray index into a buffer's guard.
//!
//! An adapter clamps an index that is out of bounds, or drops the access, and says nothing. So each array without a
//! size is bound with a guard behind it, and the source is changed in two ways: every index beyond the data leads to the
//! guard, and `arrayLength` does not count it.

use crate::reflect::ShaderVariable;
use wgpu::naga::{Expression, Function, Handle, Module, TypeInner};

/// A function, since no local name can hide it and no constant is folded through it.
const AT_MOST: &str = "tensor_parity_at_most";

/// The order of insertions at one place, where a length is the start or the end of an index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum InsertionOrder {
    IndexStart,
    Length,
    IndexEnd,
}

/// The source for these variables, each with the bytes of its data. Its lines keep their numbers.
pub(crate) fn guarded(source: &str, module: &Module, bound: &[(&ShaderVariable, usize)]) -> String {
    let functions = module
        .functions
        .iter()
        .map(|(_, function)| function)
        .chain(module.entry_points.iter().map(|point| &point.function));
    let mut insertions = vec![];
    for function in functions {
        // The bytes of an array's data, and its stride.
        let array = |pointer| {
            let global = function
                .originating_global(pointer)
                .filter(|_| is_unsized_array(module, function, pointer))?;
            let (variable, bytes) = bound.iter().find(|(variable, _)| variable.handle == global)?;
            Some((bytes - variable.fixed, variable.stride?))
        };
        for (handle, expression) in function.expressions.iter() {
            let Some(span) = function.expressions.get_span(handle).to_range() else { continue };
            match *expression {
                Expression::ArrayLength(pointer) if let Some((bytes, stride)) = array(pointer) => {
                    insertions.push((span.start, InsertionOrder::Length, format!("{AT_MOST}(")));
                    insertions.push((
                        end_of_call(source, span.start),
                        InsertionOrder::Length,
                        format!(", {}u)", bytes / stride),
                    ));
                }
                // No array holds one without a size, so the first bracket is this access's own.
                Expression::Access { base, .. }
                    if let (Some((bytes, stride)), Some(bracket)) =
                        (array(base), source[span.clone()].find('[')) =>
                {
                    insertions.push((
                        span.start + bracket + 1,
                        InsertionOrder::IndexStart,
                        format!("{AT_MOST}(u32("),
                    ));
                    insertions.push((
                        span.end - 1,
                        InsertionOrder::IndexEnd,
                        format!("), {}u)", bytes.div_ceil(stride)),
                    ));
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

/// The place after the parenthesis that closes the first one from `start` on.
fn end_of_call(source: &str, start: usize) -> usize {
    let mut depth = 0;
    let closes = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ')' && depth == 0
    };
    source[start..].find(closes).map_or(source.len(), |at| start + at + 1)
}

/// Whether a pointer into a buffer that ends in an array without a size is to that array.
fn is_unsized_array(module: &Module, function: &Function, pointer: Handle<Expression>) -> bool {
    let members = |pointer| match function.expressions[pointer] {
        Expression::GlobalVariable(global) => {
            match &module.types[module.global_variables[global].ty].inner {
                TypeInner::Struct { members, .. } => Some(members.len()),
                _ => Some(0),
            }
        }
        _ => None,
    };
    match function.expressions[pointer] {
        Expression::AccessIndex { base, index } => members(base) == Some(index as usize + 1),
        _ => members(pointer) == Some(0),
    }
}
