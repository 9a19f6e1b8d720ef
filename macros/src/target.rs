//! Reconstructs the `cargo test` arguments for the replay command in a report.
//!
//! Cargo's environment variables do not give a macro the crate's features, profile, platform or
//! exact target name. All of those are on the command line of rustc, in whose process the macro
//! runs.

use std::path::Path;

/// The arguments that make `cargo test` build the current target with the current settings.
pub fn cargo_arguments() -> String {
    let arguments: Vec<String> =
        std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let variable = |name: &str| std::env::var(name).ok();
    let mut words = vec![];
    words.extend(variable("CARGO_PKG_NAME").map(|package| format!("-p {package}")));
    words.extend(variable("CARGO_CRATE_NAME").map(|name| {
        let root = arguments.iter().find(|argument| argument.ends_with(".rs"));
        let root = Path::new(root.map_or("", String::as_str));
        target(&name, root, variable("CARGO_BIN_NAME"), variable("CARGO_TARGET_TMPDIR").is_some())
    }));
    words.extend(features(&arguments));
    words.extend(value_of("--out-dir", &arguments).and_then(|folder| profile(Path::new(folder))));
    words.extend(value_of("--target", &arguments).map(|triple| format!("--target {triple}")));
    words.join(" ")
}

/// The value of `flag`, written either as `flag value` or as `flag=value`.
fn value_of<'a>(flag: &str, arguments: &'a [String]) -> Option<&'a str> {
    let after = arguments.iter().skip_while(|argument| *argument != flag).nth(1);
    let joined =
        || arguments.iter().find_map(|argument| argument.strip_prefix(flag)?.strip_prefix('='));
    after.map(String::as_str).or_else(joined)
}

/// The cargo flag for the profile that builds into `folder`, such as `--release` for
/// `target/release/deps`. The default profile needs none.
fn profile(folder: &Path) -> Option<String> {
    let is_known = folder.ends_with("deps") || folder.ends_with("examples");
    match folder.parent().filter(|_| is_known)?.file_name()?.to_str()? {
        "debug" => None,
        "release" => Some("--release".to_owned()),
        custom => Some(format!("--profile {custom}")),
    }
}

/// The flag that selects the target, such as `--test name`. `name` is the crate's name, and `root`
/// its root source file.
fn target(name: &str, root: &Path, binary: Option<String>, is_integration: bool) -> String {
    let is_under =
        |folder: &str| root.ancestors().skip(1).take(2).any(|parent| parent.ends_with(folder));
    let stems = [root.file_stem(), root.parent().and_then(Path::file_name)];
    let mut stems = stems.into_iter().flatten().filter_map(|stem| stem.to_str());
    let stem = stems.find(|stem| stem.replace('-', "_") == name);
    // A crate's name has underscores where its target's name may have hyphens. If no file or folder
    // gives the target's name, use a glob that matches both, which cargo accepts.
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

/// The cargo flags for the enabled features. rustc's `--cfg` arguments list those, and
/// `--check-cfg` shows whether the package has a `default` feature.
fn features(arguments: &[String]) -> Vec<String> {
    let features = arguments.iter().filter_map(|cfg| cfg.strip_prefix("feature=\""));
    let enabled: Vec<&str> = features.filter_map(|rest| rest.strip_suffix('"')).collect();
    let has_default =
        arguments.iter().any(|cfg| cfg.starts_with("cfg(feature,") && cfg.contains("\"default\""));
    let named: Vec<&str> =
        enabled.iter().copied().filter(|&feature| feature != "default").collect();
    let without_default =
        (has_default && named.len() == enabled.len()).then(|| "--no-default-features".to_owned());
    let with_named = (!named.is_empty()).then(|| format!("--features {}", named.join(",")));
    without_default.into_iter().chain(with_named).collect()
}
