//! What a replay line needs to know of the build.
//!
//! Cargo tells a crate neither its features, its profile, its platform nor its target's real name. All are on
//! the command line of the compiler, which is the process that a macro runs in.

use std::path::Path;

/// The arguments that make `cargo test` build this target again as it is built now.
pub fn cargo_arguments() -> String {
    let arguments: Vec<String> =
        std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let variable = |name: &str| std::env::var(name).ok();
    let mut words = vec![];
    words.extend(variable("CARGO_PKG_NAME").map(|package| format!("-p {package}")));
    words.extend(variable("CARGO_CRATE_NAME").map(|name| {
        let root =
            arguments.iter().find(|argument| argument.ends_with(".rs")).map_or("", String::as_str);
        target(
            &name,
            Path::new(root),
            variable("CARGO_BIN_NAME"),
            variable("CARGO_TARGET_TMPDIR").is_some(),
        )
    }));
    words.extend(features(&arguments));
    words.extend(value_of("--out-dir", &arguments).and_then(|folder| profile(Path::new(folder))));
    words.extend(value_of("--target", &arguments).map(|triple| format!("--target {triple}")));
    words.join(" ")
}

/// What follows `flag` as `flag value` or `flag=value`.
fn value_of<'a>(flag: &str, arguments: &'a [String]) -> Option<&'a str> {
    let after = arguments.iter().skip_while(|argument| *argument != flag).nth(1);
    let joined =
        || arguments.iter().find_map(|argument| argument.strip_prefix(flag)?.strip_prefix('='));
    after.map(String::as_str).or_else(joined)
}

/// The flag for the profile whose programs go to this folder, such as `target/release/deps`.
fn profile(folder: &Path) -> Option<String> {
    let is_known = folder.ends_with("deps") || folder.ends_with("examples");
    match folder.parent().filter(|_| is_known)?.file_name()?.to_str()? {
        "debug" => None,
        "release" => Some("--release".to_owned()),
        custom => Some(format!("--profile {custom}")),
    }
}

fn target(name: &str, root: &Path, binary: Option<String>, is_integration: bool) -> String {
    let is_under =
        |folder: &str| root.ancestors().skip(1).take(2).any(|parent| parent.ends_with(folder));
    let stems = [root.file_stem(), root.parent().and_then(Path::file_name)];
    let stem = stems
        .into_iter()
        .flatten()
        .filter_map(|stem| stem.to_str())
        .find(|stem| stem.replace('-', "_") == name);
    // The crate's name has underscores where the target's may have hyphens. Cargo takes a pattern.
    let pattern = || {
        if name.contains('_') { format!("'{}'", name.replace('_', "?")) } else { name.to_owned() }
    };
    let name = stem.map_or_else(pattern, str::to_owned);
    match binary {
        Some(binary) if is_under("examples") => format!("--example {binary}"),
        Some(binary) => format!("--bin {binary}"),
        None if is_integration && is_under("benches") => format!("--bench {name}"),
        None if is_integration => format!("--test {name}"),
        None => "--lib".to_owned(),
    }
}

fn features(arguments: &[String]) -> Vec<String> {
    let enabled: Vec<&str> = arguments
        .iter()
        .filter_map(|cfg| cfg.strip_prefix("feature=\"")?.strip_suffix('"'))
        .collect();
    let has_default =
        arguments.iter().any(|cfg| cfg.starts_with("cfg(feature,") && cfg.contains("\"default\""));
    let named: Vec<&str> =
        enabled.iter().copied().filter(|&feature| feature != "default").collect();
    let without_default =
        (has_default && named.len() == enabled.len()).then(|| "--no-default-features".to_owned());
    without_default
        .into_iter()
        .chain((!named.is_empty()).then(|| format!("--features {}", named.join(","))))
        .collect()
}
