//! Checks a launch's arguments against the kernel's parameters.
//!
//! The C++ compiler works out the parameter types: for each kernel, a `Signature` variable from
//! signature.cuh is appended to the source. Each variable starts with a unique string, its *mark*,
//! by which it is found in the built program's bytes. This works for a cubin and for the emulator's
//! program alike.

use super::source::tokens::{self, Token};
use super::{Argument, Buffer, Job, Launch, Role};
use crate::tensor::dtype::{self, DTypeKind};
use crate::{DType, Result, bail, ensure};
use std::fmt::Write;

/// The C++ header that defines `Signature`, a record of a kernel's parameter types. It must be
/// compiled before the [`definitions`].
pub(super) const HEADER: &str = include_str!("signature.cuh");

/// The sizes of the fields of `Signature` in signature.cuh.
const MARK_BYTES: usize = 32;
const NAMES_BYTES: usize = 1024;
const PARAMETER_BYTES: usize = 6;

/// The name of the C++ variable that records the parameter types of the kernel at this position in
/// [`Job::kernels`].
pub(super) fn variable(kernel: usize) -> String {
    format!("parity_signature_{kernel}")
}

fn mark(kernel: usize) -> String {
    format!("{:\0<MARK_BYTES$}", format!("parity:signature:{kernel}"))
}

/// A C++ expression for a kernel's address. The name may be followed by parameter types, which
/// select one of several overloads.
pub(super) fn address(kernel: &str) -> String {
    let tokens = tokens::tokenize(kernel);
    match tokens::last_brackets(&tokens) {
        Some(open) => {
            let (name, parameters) = kernel.split_at(tokens[open].span().start);
            format!("static_cast<void (*){parameters}>(&{name})")
        }
        None => format!("&{kernel}"),
    }
}

/// C++ source that defines a variable for each of the `kernels` in `text`, in which the compiler
/// records its parameter types. `attribute`, such as `__device__`, goes before each definition.
pub(super) fn definitions(text: &str, kernels: &[&str], attribute: &str) -> String {
    let (tokens, mut out) = (tokens::tokenize(text), String::new());
    for (at, kernel) in kernels.iter().enumerate() {
        let mut names = parameter_names(&tokens, kernel).unwrap_or_default().join(" ");
        names.truncate(names.floor_char_boundary(NAMES_BYTES - 1));
        let (variable, mark, address) = (variable(at), mark(at).replace('\0', ""), address(kernel));
        _ = writeln!(
            out,
            "{attribute} parity::Signature<decltype({address})> {variable} = {{\"{mark}\", \"{names}\"}};"
        );
    }
    out
}

/// The names of a kernel's parameters, or `None` if a macro hides them or the kernel is one of
/// several overloads.
fn parameter_names<'a>(tokens: &[Token<'a>], kernel: &str) -> Option<Vec<&'a str>> {
    let name = kernel.split('<').next().filter(|_| !kernel.trim_end().ends_with(')'))?;
    let name = name.rsplit("::").next()?.trim();
    let is_head = |token: &&Token<'_>| !matches!(token.text, ";" | "{" | "}");
    let open = (1..tokens.len()).rfind(|&at| {
        (tokens[at - 1].text, tokens[at].text) == (name, "(")
            && tokens[..at].iter().rev().take_while(is_head).any(|token| token.text == "__global__")
    })?;
    let list = tokens.get(open + 1..tokens::after_group(tokens, open) - 1)?;
    let name = |parameter: &[Token<'a>]| {
        let declared = parameter.iter().take_while(|token| !matches!(token.text, "=" | "["));
        declared.last().filter(|token| token.is_name()).map(|token| token.text)
    };
    tokens::split(list, ",").into_iter().map(name).collect()
}

/// Checks the arguments of each launch from the job's source number `source`. `program` is the
/// binary that was built from that source.
pub fn check(job: &Job, source: usize, program: &[u8]) -> Result<()> {
    let kernels = job.kernels(source);
    for launch in job.launches.iter().filter(|launch| launch.source == source) {
        let Launch { kernel, arguments, .. } = launch;
        let position = kernels.partition_point(|other| **other < **kernel);
        let Some(parameters) = read(program, position) else {
            bail!("`{kernel}` was built without the types of its parameters")
        };
        let (wanted, given) = (parameters.len(), arguments.len());
        ensure!(
            wanted == given,
            "`{kernel}` has {wanted} parameters, but the launch gives {given} arguments"
        );
        for (at, (parameter, argument)) in parameters.iter().zip(arguments).enumerate() {
            let Some(mismatch) = mismatch(parameter, argument, job) else { continue };
            let name = parameter.name.map(|name| format!(" (`{name}`)")).unwrap_or_default();
            bail!("parameter {at}{name} of `{kernel}` {mismatch}");
        }
    }
    Ok(())
}

struct KernelParameter<'a> {
    name: Option<&'a str>,
    bytes: usize,
    /// The kind of the parameter's type, as one of the letters that `Shape` in signature.cuh lists,
    /// such as `p` for a pointer.
    kind: u8,
    /// For a pointer, the type that it points to: its letter, as in `kind`, and its size in bytes.
    pointee: (u8, u8),
}

/// Reads the parameters of kernel number `kernel` from the bytes of a built program, where the
/// variable that records them starts with a unique string.
fn read(program: &[u8], kernel: usize) -> Option<Vec<KernelParameter<'_>>> {
    let mark = mark(kernel);
    let start = program.windows(MARK_BYTES).position(|bytes| bytes == mark.as_bytes())?;
    let (names, rest) = program[start + MARK_BYTES..].split_at_checked(NAMES_BYTES)?;
    let (count, rest) = rest.split_first_chunk()?;
    let count = usize::from(u16::from_le_bytes(*count));
    let names: Vec<&str> =
        str::from_utf8(names).ok()?.trim_end_matches('\0').split_whitespace().collect();
    let records = rest.as_chunks::<PARAMETER_BYTES>().0.iter().take(count);
    let parameters = records.enumerate().map(|(at, &[low, high, kind, pointee, size, _])| {
        let name = (names.len() == count).then(|| names[at]);
        let bytes = u16::from_le_bytes([low, high]).into();
        KernelParameter { name, bytes, kind, pointee: (pointee, size) }
    });
    Some(parameters.collect())
}

/// Describes how an argument does not match its parameter, as a phrase that follows the parameter's
/// name. Returns `None` if it matches.
fn mismatch(parameter: &KernelParameter<'_>, argument: &Argument, job: &Job) -> Option<String> {
    const POINTER: &str = "a pointer";
    let wanted = match parameter.kind {
        b'p' => Some(POINTER),
        b'i' | b'u' => Some("an integer"),
        b'f' | b'h' | b'b' => Some("a float"),
        _ => None,
    };
    let (given, bytes) = match argument {
        Argument::Buffer(_) | Argument::Null => (Some(POINTER), size_of::<u64>()),
        Argument::Integer(bytes) if wanted == Some(POINTER) && bytes[..] == [0; 8] => return None,
        Argument::Integer(bytes) => (Some("an integer"), bytes.len()),
        Argument::Float(bytes) => (Some("a float"), bytes.len()),
        Argument::Value(bytes) => ((wanted == Some(POINTER)).then_some("a value"), bytes.len()),
    };
    match (wanted, given, argument) {
        (Some(wanted), Some(given), _) if wanted != given => {
            Some(format!("is {wanted}, but its argument is {given}"))
        }
        _ if parameter.bytes != bytes => {
            Some(format!("has {} bytes, but its argument has {bytes}", parameter.bytes))
        }
        (.., Argument::Buffer(at)) => pointee_mismatch(parameter.pointee, &job.buffers[*at]),
        _ => None,
    }
}

/// Describes how a buffer's dtype does not match the type that a pointer parameter points to.
///
/// Only pointers to scalar numbers are checked, since kernels move data of any type as `float4`, as
/// bytes, or as the bits of an unsigned integer. Scratch buffers may hold anything.
fn pointee_mismatch(pointee: (u8, u8), buffer: &Buffer) -> Option<String> {
    let (Buffer { name, dtype, role, .. }, facts) = (buffer, dtype::facts(buffer.dtype));
    let is_integer = matches!(facts.kind, DTypeKind::Integer { .. });
    let has_size = usize::from(pointee.1) == dtype.size();
    let (wanted, fits) = match pointee {
        _ if matches!(role, Role::Scratch | Role::Bytes(_)) => return None,
        (b'h', _) => ("f16".into(), *dtype == DType::F16),
        (b'b', _) => ("bf16".into(), *dtype == DType::BF16),
        (b'f', bytes) => (format!("f{}", bytes * 8), has_size && !is_integer),
        (b'i', bytes) => (format!("i{}", bytes * 8), has_size && is_integer),
        (b'u', bytes) => (format!("u{}", bytes * 8), has_size || !is_integer || dtype.size() == 1),
        _ => return None,
    };
    (!fits).then(|| format!("points to {wanted}, but {name} is {dtype}"))
}
