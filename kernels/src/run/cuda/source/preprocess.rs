//! A user's file with its macros expanded and its own headers in place.
//!
//! Every other header counts as empty, whether it is installed or not. What a kernel uses of those is supplied
//! afterwards, by the emulator or by NVRTC.

use super::tokens::{Token, tokenize};
use super::{LAUNCH, Origin, Source, Target, headers};
use crate::run::Toolchain;
use crate::run::cache::{self, BuildInputs};
use crate::run::toolchain::prerequisites;
use crate::{Error, Result, bail, ensure};
use std::ffi::OsStr;
use std::path::{Component, Path};

const EMPTY_HEADERS: &str = "empty-headers";

pub(super) struct Preprocessed {
    pub text: String,
    /// The headers that were not found, and belong to no library that we know.
    pub strays: Vec<String>,
    pub reads: BuildInputs,
}

impl Preprocessed {
    /// The tokens, with no directives but pragmas.
    pub fn tokens(&self) -> Vec<Token<'_>> {
        let mut all = tokenize(&self.text);
        all.retain(|token| !token.is_directive() || token.text.starts_with("#pragma"));
        all
    }
}

pub(super) fn preprocess(
    source: &Source,
    kernels: &[&str],
    target: &Target,
    folder: &Path,
    toolchain: &Toolchain,
) -> Result<Preprocessed> {
    let (compiler, flags) = (toolchain.cxx_compiler()?, flags(source, target)?);
    compiler.refuse_clang(folder, "whose preprocessor cannot tell which macros a file lacks")?;
    let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
    let contents = match &source.origin {
        Origin::Text(text) => super::numbered(text),
        Origin::File(path) => {
            let name = spelling(path, "file")?;
            let has_nul = std::fs::read(path).is_ok_and(|bytes| bytes.contains(&0));
            ensure!(!has_nul, "{name} has NUL bytes, as UTF-16 does: save it as UTF-8");
            format!("#include \"{name}\"")
        }
    };
    // Macros are expanded in the kernels' names too.
    let launches = format!("#line 1 \"{LAUNCH}\"\n{};\n", kernels.join(";\n"));
    let text = [headers::VERSION, headers::LIMITS, headers::TORCH_MACROS, &contents, &launches];
    cache::write(folder, "whole.cpp", text.join("\n"))?;
    let make_empty = |name: &str| cache::write(folder, &format!("{EMPTY_HEADERS}/{name}"), "");
    headers::of_cuda().try_for_each(make_empty)?;

    let listing: Vec<_> = flags.iter().chain(&["-M", "-MG", "whole.cpp"]).map(OsStr::new).collect();
    compiler.make(folder, &listing, "included")?;
    let rules = std::fs::read_to_string(folder.join("included")).map_err(Error::new)?;
    let mut absent = prerequisites(&rules).unwrap_or_default();
    absent.retain(|name| !folder.join(name).is_file());
    // One with `..` in its name stays absent, for the compiler to report.
    let is_plain = |name: &&String| {
        Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
    };
    absent.iter().filter(is_plain).try_for_each(|name| make_empty(name))?;

    // `-dI` keeps the includes, and `-dU` tells of each macro that was asked about in vain.
    let flags = [&flags[..], &["-E", "-dI", "-dU"]].concat();
    let reads = compiler.compile(folder, &flags, "whole.cpp", "whole.ii")?;
    let text = std::fs::read(folder.join("whole.ii")).map_err(Error::new)?;
    let text = shorten_paths(&String::from_utf8_lossy(&text));
    absent.retain(|name| !headers::is_of_a_library(name));
    check_conditions(&tokenize(&text), &absent)?;
    Ok(Preprocessed { text, strays: absent, reads })
}

fn flags(source: &Source, target: &Target) -> Result<Vec<String>> {
    let fixed = "-std=c++17 -w -nostdinc -fno-diagnostics-show-caret -D__NVCC__ -D__CUDACC__";
    let mut flags: Vec<String> = fixed.split(' ').map(Into::into).collect();
    flags.push(format!("-I{EMPTY_HEADERS}"));
    flags.extend(target.macros().into_iter().map(|definition| format!("-D{definition}")));
    for folder in &source.include_dirs {
        flags.push(format!("-I{}", spelling(folder, "include folder")?));
    }
    for (name, value) in &source.defines {
        let is_name = |c: char| c.is_ascii_alphanumeric() || "_(), .".contains(c);
        ensure!(
            !name.is_empty() && name.chars().all(is_name),
            "{name:?} is not the name of a macro"
        );
        ensure!(!value.contains(['\n', '\r']), "the value of the macro `{name}` has a line break");
        flags.push(format!("-D{name}={value}"));
    }
    Ok(flags)
}

/// The path of something that exists, as a compiler takes it.
fn spelling<'a>(path: &'a Path, what: &str) -> Result<&'a str> {
    if let Err(error) = path.metadata() {
        bail!("cannot read the CUDA {what} {}: {error}", path.display());
    }
    ensure!(path.is_file() == (what == "file"), "{} is no {what}", path.display());
    match path.to_str().filter(|path| !path.contains(['"', '\n', '\r'])) {
        Some(path) => Ok(path),
        None => bail!(
            "{path:?} cannot be included: its name must be UTF-8, with no quote or line break"
        ),
    }
}

/// Names the files of the user's package as cargo does.
fn shorten_paths(text: &str) -> String {
    text.replace(&format!(" \"{}/", super::package().display()), " \"")
}

/// Refuses a file whose meaning may depend on a header of its own that was not found.
fn check_conditions(tokens: &[Token<'_>], strays: &[String]) -> Result<()> {
    const GUARDS: [&str; 5] = ["_H", "_CUH", "_HPP", "_INCLUDED", "_HEADER"];
    let stray = |token: &Token<'_>| {
        let name = token.text.strip_prefix("#include \"")?.split('"').next()?;
        strays.iter().find(|stray| *stray == name)
    };
    let Some((at, header)) =
        tokens.iter().enumerate().find_map(|(at, token)| Some((at, stray(token)?)))
    else {
        return Ok(());
    };
    let is_setting = |name: &&str| {
        !name.starts_with('_')
            && !GUARDS.iter().any(|end| name.trim_end_matches('_').ends_with(end))
    };
    let mut unknown = tokens[at..].iter().filter_map(|token| token.text.strip_prefix("#undef "));
    let Some(name) = unknown.find(is_setting) else { return Ok(()) };
    let Token { file, line, .. } = tokens[at];
    bail!(
        "{file}:{line}: the header \"{header}\" was not found, and it may define `{name}`, which a later \
         condition asks about: give its folder to `include_dir`"
    )
}
