//! The options of a source, from the user's calls and from a project's `compile_commands.json`.

use super::super::source::{BuildOption, Origin, Source, package};
use super::Architecture;
use crate::{Error, Result, bail, ensure};
use serde::Deserialize;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub(super) struct Flags {
    pub include_dirs: Vec<PathBuf>,
    /// The preprocessor's other arguments.
    preprocessor: Vec<String>,
    pub for_nvcc: Vec<String>,
}

/// nvcc's flags that are read here, each with its long name. They all take a value.
const WITH_VALUE: [(&str, &str); 15] = [
    ("-I", "--include-path"),
    ("-isystem", "--system-include"),
    ("-include", "--pre-include"),
    ("-D", "--define-macro"),
    ("-U", "--undefine-macro"),
    ("-optf", "--options-file"),
    ("-arch", "--gpu-architecture"),
    ("-code", "--gpu-code"),
    ("-gencode", "--generate-code"),
    ("-o", "--output-file"),
    ("-MF", "--dependency-output"),
    ("-MT", "--dependency-target-name"),
    ("-x", "--x"),
    ("-ccbin", "--compiler-bindir"),
    ("-default-stream", "--default-stream"),
];

/// The flags of a project's build that choose what nvcc outputs, which is not theirs to choose here.
const OF_THE_OUTPUT: &str = "-c --compile -dc --device-c -ptx --ptx -cubin --cubin \
    -fatbin --fatbin -MD -MMD -MP --generate-dependencies-with-compile \
    -rdc=true --relocatable-device-code=true -dlto";

/// One entry of a `compile_commands.json`.
#[derive(Deserialize)]
struct CompileCommand {
    directory: PathBuf,
    file: PathBuf,
    command: Option<String>,
    arguments: Option<Vec<String>>,
}

impl Flags {
    pub fn of(source: &Source) -> Result<Self> {
        let mut flags = Self::default();
        if let Origin::Text(_) = source.origin {
            flags.preprocessor.push(format!("-iquote{}", package().display()));
        }
        for option in &source.options {
            match option {
                BuildOption::IncludeDir(folder) => {
                    ensure!(
                        folder.is_dir(),
                        "the include folder {} does not exist",
                        folder.display()
                    );
                    flags.include_dirs.push(folder.clone());
                }
                BuildOption::Define(name, value) => flags.define(name, value)?,
                BuildOption::Flags(text) => {
                    let words = split(text)?;
                    let chooses_card = |word: &String| {
                        matches!(flag_in(word), Some(("-arch" | "-code" | "-gencode", _)))
                    };
                    ensure!(
                        !words.iter().any(chooses_card),
                        "the flag `{text}` chooses a card: call `arch` for that"
                    );
                    flags.add(words, &package())?;
                }
                BuildOption::FlagsFrom(path) => {
                    let Origin::File(file) = &source.origin else {
                        bail!("`flags_from` needs a source that is a file")
                    };
                    let (words, folder) = recorded_arguments(path, file)?;
                    flags.add(words, &folder)?;
                }
            }
        }
        Ok(flags)
    }

    /// The arguments for the host compiler, which also preprocesses the device's code.
    pub fn for_host(&self, card: &Architecture) -> Vec<String> {
        let folders = self.include_dirs.iter().map(|folder| format!("-I{}", folder.display()));
        folders
            .chain(card.is_emulated.then(|| "-DPARITY_EMULATOR".into()))
            .chain(self.preprocessor.clone())
            .collect()
    }

    fn define(&mut self, name: &str, value: &str) -> Result<()> {
        let plain = name.split('(').next().unwrap_or_default();
        let is_name = plain.chars().all(|c| c.is_alphanumeric() || c == '_')
            && plain.starts_with(|c: char| !c.is_numeric());
        ensure!(is_name, "{name:?} is not the name of a macro");
        self.preprocessor.extend([format!("-U{plain}"), format!("-D{name}={value}")]);
        Ok(())
    }

    /// Adds arguments of nvcc, whose paths are relative to `folder`.
    fn add(&mut self, mut words: Vec<String>, folder: &Path) -> Result<()> {
        /// Option files may name each other, but not without end.
        const MAX_OPTION_FILES: usize = 64;
        let mut option_files = 0;
        words.reverse();
        while let Some(word) = words.pop() {
            let Some((flag, attached)) = flag_in(&word) else {
                let is_dropped = OF_THE_OUTPUT.split_whitespace().any(|flag| flag == word);
                self.for_nvcc.extend((!is_dropped).then_some(word));
                continue;
            };
            let Some(value) = attached.map(String::from).or_else(|| words.pop()) else {
                bail!("the flag `{word}` needs a value")
            };
            let path = folder.join(&value);
            match flag {
                "-I" => self.include_dirs.push(path),
                "-isystem" => self.preprocessor.extend([flag.into(), path.display().to_string()]),
                "-include" => self.preprocessor.extend([
                    flag.into(),
                    if path.exists() { path.display().to_string() } else { value },
                ]),
                "-D" => {
                    let (name, value) = value.split_once('=').unwrap_or((&value, "1"));
                    self.define(name, value)?;
                }
                "-U" => self.preprocessor.push(format!("-U{value}")),
                "-optf" => {
                    option_files += 1;
                    ensure!(
                        option_files <= MAX_OPTION_FILES,
                        "the options file {} names itself",
                        path.display()
                    );
                    words.extend(split(&read(&path)?)?.into_iter().rev());
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// If a word is one of [`WITH_VALUE`], returns its short name, and its value if that is in the word.
fn flag_in(word: &str) -> Option<(&'static str, Option<&str>)> {
    WITH_VALUE.iter().find_map(|&(short, long)| {
        match word.strip_prefix(long).or(word.strip_prefix(short))? {
            "" => Some((short, None)),
            rest if rest.starts_with('=') => Some((short, Some(&rest[1..]))),
            rest => ["-I", "-D", "-U", "-isystem"].contains(&short).then_some((short, Some(rest))),
        }
    })
}

fn split(text: &str) -> Result<Vec<String>> {
    shlex::split(text)
        .ok_or_else(|| Error::new(format_args!("the flags `{text}` have an unclosed quote")))
}

fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Error::new(format_args!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// The arguments that a `compile_commands.json` gives nvcc for `file`, and the folder that it runs in.
fn recorded_arguments(path: &Path, file: &Path) -> Result<(Vec<String>, PathBuf)> {
    let name = path.display();
    let commands: Vec<CompileCommand> = serde_json::from_str(&read(path)?).map_err(|error| {
        Error::new(format_args!("{name} is not a list of compile commands: {error}"))
    })?;
    let wanted = file.canonicalize().ok();
    for CompileCommand { directory, file, command, arguments } in commands {
        let folder = path.with_file_name("").join(directory);
        let is_source = |word: &Path| folder.join(word).canonicalize().ok() == wanted;
        if is_source(&file) {
            let words = arguments.map_or_else(|| split(&command.unwrap_or_default()), Ok)?;
            // The compiler comes first, perhaps after a launcher such as ccache.
            let flags = words.into_iter().skip_while(|word| !word.starts_with('-'));
            return Ok((flags.filter(|word| !is_source(word.as_ref())).collect(), folder));
        }
    }
    bail!("{name} has no command for {}", file.display())
}
