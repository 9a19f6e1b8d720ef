//! Parses what gcc and clang report about the files and programs that they use.

/// The prerequisites of the first rule in a dependency file, as `-MD` writes it in `make` syntax.
pub(crate) fn prerequisites(rules: &str) -> Option<Vec<String>> {
    let rules = rules.replace("\\\n", " ");
    let (_, list) = rules.lines().next()?.split_once(": ")?;
    // No path has a NUL, so it can stand for an escaped space while the list is split.
    let list = list.replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$");
    Some(list.split_ascii_whitespace().map(|path| path.replace('\0', " ")).collect())
}

/// The header search folders that gcc or clang lists with `-v`, including those that do not exist
/// yet.
pub(super) fn search_folders(log: &str) -> Option<Vec<&str>> {
    const ABSENT: &str = "ignoring nonexistent directory \"";
    let (_, rest) = log.split_once("search starts here:")?;
    let (list, _) = rest.split_once("End of search list.")?;
    let searched = list.lines().filter_map(|line| line.strip_prefix(' '));
    let absent = log.lines().filter_map(|line| line.strip_prefix(ABSENT)?.strip_suffix('"'));
    Some(searched.chain(absent).collect())
}

/// The programs that gcc or clang ran, according to its output with `-v`. This sees through wrapper
/// scripts.
pub(super) fn programs(log: &str) -> impl Iterator<Item = &str> {
    log.lines().filter_map(|line| match line.strip_prefix(" \"") {
        Some(quoted) => quoted.split('"').next(),
        None if line.contains(" -E ") => line.split_whitespace().next(),
        None => line.strip_prefix("COLLECT_GCC="),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_in_a_rule_are_unescaped() {
        let rules = "product: kernel.c /a\\ b/c\\#.h \\\n /$$d.h\n/$$d.h:\n";
        assert_eq!(super::prerequisites(rules).unwrap(), ["kernel.c", "/a b/c#.h", "/$d.h"]);
    }
}
