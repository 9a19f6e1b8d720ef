//! Checks that the top-level modules of each crate form layers, with no use of a higher layer by a
//! lower one. docs/contributing/architecture.md says what each layer is for.

use std::fs;
use std::path::{Path, PathBuf};

/// The layers of the crate in `kernels/`, lowest first. Each may use only the layers before it.
const KERNELS: &[&str] = &[
    "error",
    "named",
    "host",
    "tensor",
    "rounding",
    "primitives",
    "ops",
    "graph",
    "reference",
    "budget",
    "faults",
    "compile",
    "run",
];
/// The layers of the crate in `runtime/`, lowest first.
const RUNTIME: &[&str] = &[
    "host",
    "report",
    "config",
    "trace",
    "case",
    "backend",
    "checks",
    "diagnose",
    "variants",
    "harness",
    "adapter",
    "__private",
    "__suite",
];

fn source_folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name).join("src")
}

/// The Rust files of a module, or of a whole crate.
fn files(module: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(module) else {
        return Vec::from_iter(Some(module.with_extension("rs")).filter(|file| file.exists()));
    };
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_none_or(|kind| kind == "rs"))
        .flat_map(|path| files(&path))
        .collect()
}

/// The text of a file without its comments and unit tests.
fn code(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join(" ")
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The first path segments that follow `prefix` in `code`. For the prefix `crate::`, that is `a` in
/// `crate::a::b`, and `a` and `c` in `crate::{a::b, c}`.
fn names_after(prefix: &str, code: &str) -> Vec<String> {
    let first_name =
        |path: &str| path.trim_start().chars().take_while(|&c| is_in_name(c)).collect();
    let mut names = vec![];
    for rest in code.split(prefix).skip(1) {
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => names.push(first_name(&rest[at + 1..])),
                _ => {}
            }
        }
        names.push(first_name(rest));
    }
    names.into_iter().filter(|name: &String| !name.is_empty()).collect()
}

/// The index of the layer that is called `name`, or from which the crate root re-exports `name`.
fn layer_of(name: &str, layers: &[&str], root: &str) -> Option<usize> {
    let exports = |layer: &&str| {
        let mut lists =
            root.split(';').filter_map(|item| item.split_once(&format!("pub use {layer}::")));
        lists.any(|(_, list)| list.split(|c| !is_in_name(c)).any(|word| word == name))
    };
    layers.iter().position(|layer| *layer == name).or(layers.iter().position(exports))
}

/// Describes each place in the crate at `source` where a layer uses a higher one.
fn upward_uses(source: &Path, layers: &[&str]) -> Vec<String> {
    let (root, mut found) = (code(&source.join("lib.rs")), vec![]);
    for (at, layer) in layers.iter().enumerate() {
        for file in files(&source.join(layer)) {
            let (code, below) = (code(&file), file.strip_prefix(source).unwrap());
            let depth = below.iter().count() - usize::from(below.ends_with("mod.rs"));

            let names =
                [names_after("crate::", &code), names_after(&"super::".repeat(depth), &code)]
                    .concat();
            // An operation adds its gradient to a graph of operations, so `ops` may also use
            // `graph`.
            let at = at + usize::from(*layer == "ops");
            let later = names.into_iter().filter(|name| layer_of(name, layers, &root) > Some(at));
            found.extend(later.map(|name| format!("{} uses {name}", below.display())));
        }
    }
    found
}

#[test]
fn no_folder_uses_a_later_one() {
    for (name, layers) in [("kernels", KERNELS), ("runtime", RUNTIME)] {
        assert_eq!(upward_uses(&source_folder(name), layers), [""; 0], "in {name}");
    }
}

#[test]
fn every_file_is_in_a_layer() {
    for (name, layers) in [("kernels", KERNELS), ("runtime", RUNTIME)] {
        let source = source_folder(name);
        let mut others = files(&source);
        layers
            .iter()
            .flat_map(|layer| files(&source.join(layer)))
            .for_each(|file| others.retain(|other| *other != file));
        assert_eq!(others, [source.join("lib.rs")]);
    }
}

#[test]
fn a_use_of_a_later_folder_is_found_in_each_spelling() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("lib.rs"), "pub use high::{A, B};\npub use low::C;").unwrap();
    let low =
        "use crate::{C, low::{D, B}, A};\n// crate::B\nuse super::B;\nfn f() { crate::high::g() }";
    fs::write(folder.path().join("low.rs"), low).unwrap();
    let found = upward_uses(folder.path(), &["low", "high"]);
    assert_eq!(found, ["low.rs uses A", "low.rs uses high", "low.rs uses B"]);
}

#[test]
fn the_judge_does_not_know_the_compiler() {
    let judge = &RUNTIME[1..RUNTIME.iter().position(|&layer| layer == "variants").unwrap()];
    for file in judge.iter().flat_map(|layer| files(&source_folder("runtime").join(layer))) {
        let used = [
            names_after("tensor_parity_kernels::", &code(&file)),
            names_after("crate::", &code(&file)),
        ]
        .concat();
        let is_of_compiler = |name: &String| ["compile", "run", "Pass"].contains(&name.as_str());
        assert!(!used.iter().any(is_of_compiler), "{} uses {used:?}", file.display());
    }
}
