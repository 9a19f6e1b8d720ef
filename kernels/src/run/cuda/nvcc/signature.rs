//! Names the functions that a job launches, and checks the launches' arguments against them.
//!
//! The compiler resolves the names. For each one, two variables are appended to the source: one with
//! the function's address, which gives its symbol, and one with the types of its parameters.

use super::super::{Argument, Buffer, Job, Launch, Role};
use crate::tensor::dtype::{self, DTypeKind};
use crate::{DType, Result, bail, ensure};
use std::collections::BTreeMap;
use std::fmt::Write;

/// The size of a `Parameter` in signature.cuh.
const PARAMETER_BYTES: usize = 5;

/// The C++ text to append to a source, for the kernels or the host functions with these names.
pub(super) fn definitions(names: &[&str], is_host: bool) -> String {
    let host = if is_host { include_str!("host.cuh") } else { "" };
    let mut text = format!("#line 1 \"tensor-parity\"\n{}{host}", include_str!("signature.cuh"));
    for (at, name) in names.iter().enumerate() {
        let address = address(name);
        let entry = match is_host {
            true => format!(
                "extern \"C\" [[gnu::visibility(\"default\")]] int parity_function_{at}(void **all) \
                 {{ return parity::call({address}, all); }}"
            ),
            false => format!("__device__ auto parity_function_{at} = {address};"),
        };
        // The compiler quotes this line if the name is wrong.
        _ = writeln!(
            text,
            "#line 1 \"the launch\"\n{entry}\n\
             __device__ parity::Signature<decltype({address})> parity_signature_{at};"
        );
    }
    text
}

/// A C++ expression for a function's address. The name may be followed by parameter types, which
/// select one of several overloads.
fn address(name: &str) -> String {
    let name = name.trim_end();
    match name.rmatch_indices('(').find(|(at, _)| {
        enclosed(&name[*at..]).is_some_and(|inner| at + inner.len() + 2 == name.len())
    }) {
        Some((at, _)) => format!("parity::Overload<void{}>::of(&{})", &name[at..], &name[..at]),
        None => format!("&{name}"),
    }
}

/// The text between the `(` that `text` starts with and its `)`.
fn enclosed(text: &str) -> Option<&str> {
    let mut depth = 0;
    let end = text.find(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0
    })?;
    text.get(1..end)
}

/// The names of a function's `count` parameters, if they can be read from the source's text. They
/// are only for error messages.
fn parameter_names<'a>(text: &'a str, function: &str, count: usize) -> Option<Vec<&'a str>> {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    let name = function.split('<').next()?.rsplit("::").next()?.trim();
    let is_definition = |&(at, _): &(usize, &str)| {
        let after = &text[at + name.len()..];
        !text[..at].ends_with(is_in_name)
            && enclosed(after)
                .is_some_and(|list| after[list.len() + 2..].trim_start().starts_with('{'))
    };
    let [(at, _)] = text.match_indices(name).filter(is_definition).collect::<Vec<_>>()[..] else {
        return None;
    };
    let name_in = |parameter: &'a str| {
        let (before, last) =
            parameter.split(['=', '[']).next()?.trim().rsplit_once(|c| !is_in_name(c))?;
        Some(last).filter(|last| !last.is_empty() && !before.is_empty())
    };
    let names = Vec::from_iter(
        enclosed(&text[at + name.len()..])?
            .split(',')
            .map(|parameter| name_in(parameter).unwrap_or_default()),
    );
    Some(names).filter(|names| names.len() == count)
}

/// Checks the arguments of each launch from the job's source number `source`, and returns the symbol
/// of each function. `ptx` was built from the source, whose own `text` names the parameters.
pub(super) fn check(
    job: &Job,
    source: usize,
    ptx: &str,
    text: &str,
) -> Result<BTreeMap<String, String>> {
    let mut symbols = BTreeMap::new();
    for (position, name) in job.kernels(source).into_iter().enumerate() {
        let function = format!("parity_function_{position}");
        let symbol = if job.sources[source].is_host {
            Some(&*function)
        } else {
            initial_value(ptx, &function)
        };
        let (Some(symbol), Some(parameters)) = (symbol, parameters(ptx, position)) else {
            bail!("`{name}` was built without the types of its parameters")
        };
        for launch in
            job.launches.iter().filter(|launch| launch.source == source && launch.kernel == name)
        {
            check_launch(job, launch, &parameters, text)?;
        }
        symbols.insert(name.into(), symbol.into());
    }
    Ok(symbols)
}

fn check_launch(
    job: &Job,
    launch: &Launch,
    parameters: &[KernelParameter],
    text: &str,
) -> Result<()> {
    let Launch { kernel, arguments, .. } = launch;
    let (wanted, given) = (parameters.len(), arguments.len());
    ensure!(
        wanted == given,
        "`{kernel}` has {wanted} parameters, but the launch gives {given} arguments"
    );
    for (at, (parameter, argument)) in parameters.iter().zip(arguments).enumerate() {
        let Some(mismatch) = mismatch(parameter, argument, job) else { continue };
        let name = parameter_names(text, kernel, wanted)
            .map(|names| names[at])
            .filter(|name| !name.is_empty());
        bail!(
            "parameter {at}{} of `{kernel}` {mismatch}",
            name.map(|name| format!(" (`{name}`)")).unwrap_or_default()
        );
    }
    Ok(())
}

struct KernelParameter {
    bytes: usize,
    /// The kind of the parameter's type, as one of the letters that `Shape` in signature.cuh lists,
    /// such as `p` for a pointer.
    kind: u8,
    /// For a pointer, the type that it points to: its letter, as in `kind`, and its size in bytes.
    pointee: (u8, u8),
}

/// The text after the `=` in the PTX's declaration of a variable.
fn initial_value<'a>(ptx: &'a str, variable: &str) -> Option<&'a str> {
    let value = |(at, _): (usize, &str)| {
        let rest = ptx[at + variable.len()..].strip_prefix([' ', '['])?;
        let line = rest.split(['\n', '\0']).next()?;
        Some(line.split_once(';')?.0.split_once('=')?.1.trim())
    };
    ptx.match_indices(variable).find_map(value)
}

/// Reads the parameters of the function at this position in [`Job::kernels`].
fn parameters(ptx: &str, position: usize) -> Option<Vec<KernelParameter>> {
    let list =
        initial_value(ptx, &format!("parity_signature_{position}"))?.trim_matches(['{', '}']);
    let bytes =
        list.split(',').map(|byte| byte.trim().parse().ok()).collect::<Option<Vec<u8>>>()?;
    let (_end, records) = bytes.as_chunks::<PARAMETER_BYTES>().0.split_last()?;
    let parameter = |&[low, high, kind, pointee, size]: &[u8; PARAMETER_BYTES]| KernelParameter {
        bytes: u16::from_le_bytes([low, high]).into(),
        kind,
        pointee: (pointee, size),
    };
    Some(records.iter().map(parameter).collect())
}

/// Describes how an argument does not match its parameter, as a phrase that follows the parameter's
/// name. Returns `None` if it matches.
fn mismatch(parameter: &KernelParameter, argument: &Argument, job: &Job) -> Option<String> {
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
