//! The parameters of a built kernel, and whether a launch's arguments fit them.

use super::source::tokens::{self, Token};
use super::{Argument, Buffer, Job, Launch, Role};
use crate::tensor::dtype::{self, DTypeKind};
use crate::{DType, Result, bail, ensure};
use std::fmt::Write;

/// What has to be compiled after the kernels, ahead of their [`definitions`].
pub(super) const HEADER: &str = include_str!("signature.cuh");

/// The sizes of the fields of `Signature` in that header.
const MARK_BYTES: usize = 32;
const NAMES_BYTES: usize = 1024;
const PARAMETER_BYTES: usize = 6;

/// The variable that holds the signature of a source's kernel at this position.
pub(super) fn variable(kernel: usize) -> String {
    format!("parity_signature_{kernel}")
}

fn mark(kernel: usize) -> String {
    format!("{:\0<MARK_BYTES$}", format!("parity:signature:{kernel}"))
}

/// A kernel's address in C++. The types of its parameters may follow its name, to choose among overloads.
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

/// The variables for the `kernels` of a text, each with this `attribute`.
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

/// The names of a kernel's parameters, unless a macro hides them or it is one of several overloads.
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

/// Checks the arguments of each launch from a source, given the program that it was built to.
pub fn check(job: &Job, source: usize, program: &[u8]) -> Result<()> {
    let kernels = job.kernels(source);
    for launch in job.launches.iter().filter(|launch| launch.source == source) {
        let kernel = &launch.kernel;
        let Some(parameters) = read(program, kernels.partition_point(|other| **other < **kernel))
        else {
            bail!("`{kernel}` was built without the types of its parameters")
        };
        check_launch(launch, &parameters, &job.buffers)?;
    }
    Ok(())
}

struct KernelParameter<'a> {
    name: Option<&'a str>,
    bytes: usize,
    /// One of the letters of `Shape` in the header.
    kind: u8,
    /// The same of what it points to, with that one's size.
    pointee: (u8, u8),
}

fn read(program: &[u8], kernel: usize) -> Option<Vec<KernelParameter<'_>>> {
    let mark = mark(kernel);
    let start = program.windows(MARK_BYTES).position(|bytes| bytes == mark.as_bytes())?;
    let (names, rest) = program[start + MARK_BYTES..].split_at_checked(NAMES_BYTES)?;
    let (count, rest) = rest.split_first_chunk()?;
    let count = usize::from(u16::from_le_bytes(*count));
    let names: Vec<&str> =
        str::from_utf8(names).ok()?.trim_end_matches('\0').split_whitespace().collect();
    let parameter =
        |(at, &[low, high, kind, pointee, size, _]): (usize, &[u8; PARAMETER_BYTES])| {
            KernelParameter {
                name: (names.len() == count).then(|| names[at]),
                bytes: u16::from_le_bytes([low, high]).into(),
                kind,
                pointee: (pointee, size),
            }
        };
    Some(rest.as_chunks().0.iter().take(count).enumerate().map(parameter).collect())
}

fn check_launch(
    launch: &Launch,
    parameters: &[KernelParameter<'_>],
    buffers: &[Buffer],
) -> Result<()> {
    let (kernel, wanted, given) = (&launch.kernel, parameters.len(), launch.arguments.len());
    ensure!(
        wanted == given,
        "`{kernel}` has {wanted} parameters, but the launch gives {given} arguments"
    );
    for (at, (parameter, argument)) in parameters.iter().zip(&launch.arguments).enumerate() {
        if let Some(misfit) = misfit(parameter, argument, buffers) {
            let name = parameter.name.map(|name| format!(" (`{name}`)")).unwrap_or_default();
            bail!("parameter {at}{name} of `{kernel}` {misfit}");
        }
    }
    Ok(())
}

fn misfit(
    parameter: &KernelParameter<'_>,
    argument: &Argument,
    buffers: &[Buffer],
) -> Option<String> {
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
        (.., Argument::Buffer(at)) => pointee_misfit(parameter.pointee, &buffers[*at]),
        _ => None,
    }
}

/// Only a pointer to numbers says what a buffer holds. Kernels move any type as `float4`, as bytes, or as the bits
/// of an unsigned integer, and keep what they like in scratch.
fn pointee_misfit(pointee: (u8, u8), buffer: &Buffer) -> Option<String> {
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
