//! The tutorial, followed step by step in a user's crate.

use crate::project::Project;

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

/// The contents of the tutorial's code blocks in this language.
fn blocks(language: &str) -> Vec<&'static str> {
    let fenced = TUTORIAL.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// Replaces `count` lines of `source`, from the first one that starts with `start`.
fn replace(source: &str, start: &str, count: usize, new: &str) -> String {
    let mut lines: Vec<&str> = source.lines().collect();
    let first = lines.iter().position(|line| line.trim_start().starts_with(start)).unwrap();
    lines.splice(first..first + count, new.lines());
    lines.join("\n")
}

#[test]
fn each_step_prints_what_the_tutorial_shows() {
    let [sweep, whole_sum, stress, shifted] = blocks("rust,ignore")[..] else { panic!() };
    let [first, tail, overflow, last] = blocks("text")[..] else { panic!() };
    let project = Project::with("tutorial", "");
    let follow = |source: &str, passes: bool, shown: &str| {
        project.write("tests/softmax.rs", source);
        let output = project.cargo(blocks("sh")[1]);
        if passes {
            output.succeeded()
        } else {
            output.failed()
        };
        // Paths and commands name the package, which has another name here.
        for line in
            shown.lines().filter(|line| line.trim() != "..." && !line.contains("my-kernels"))
        {
            output.has(&Vec::from_iter(line.split_whitespace()).join(" "));
        }
    };

    let source = blocks("rust")[0];
    follow(source, true, first);
    let source = replace(source, "#[parity_test", 4, sweep);
    follow(&source, false, tail);
    let source = replace(&source, "let sum", 1, whole_sum);
    follow(&source, true, "");
    let source = replace(&source, "#[parity_test", 1, stress);
    follow(&source, false, overflow);
    follow(&replace(&source, "let exp", 1, shifted), true, last);
}
