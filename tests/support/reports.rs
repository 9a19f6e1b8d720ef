//! Reading what another test of the same binary prints.

use std::process::Command;

/// Runs the faulty kernel that `exhibit!` declared in `module`, and asserts that its report
/// contains all of `words`.
pub fn says(module: &str, is_cuda: bool, words: &[&str]) {
    let (_, module) = module.split_once("::").expect("an exhibit is a module");
    let faulty = if is_cuda { "::faulty_emulated" } else { "::faulty" };
    let run = |arguments: &[&str]| {
        let output =
            Command::new(std::env::current_exe().unwrap()).args(arguments).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let listed = run(&["--list", &format!("{module}::")]);
    let mut names = listed.lines().filter_map(|line| line.strip_suffix(": test"));
    let name = names
        .find(|name| name.starts_with(module) && name.ends_with(faulty))
        .expect("a faulty kernel");
    let report = run(&[name, "--exact", "--show-output"]);
    let unwrapped = report.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in words {
        assert!(unwrapped.contains(words), "{words:?} is not in:\n{report}");
    }
}
