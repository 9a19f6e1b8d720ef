//! How much memory this process may use.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

/// In bytes: the least of the machine's memory and the limits on the process and its container.
/// `None` where the system does not tell.
pub(crate) fn limit() -> Option<usize> {
    static LIMIT: OnceLock<Option<usize>> = OnceLock::new();
    *LIMIT.get_or_init(|| limit_below(Path::new("/")))
}

fn limit_below(root: &Path) -> Option<usize> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let mut limits = vec![];
    let kilobytes = number_after(&read("proc/meminfo".as_ref()), "MemTotal:");
    limits.push(kilobytes.map(|kilobytes| kilobytes << 10));

    let of_process = read("proc/self/limits".as_ref());
    limits
        .extend(["Max address space", "Max data size"].map(|name| number_after(&of_process, name)));

    // Each line is like `4:memory:/a/b`, with no controller in version 2. Outer groups limit inner ones.
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let files = groups.map(|group| Path::new(mount).join(group).join(file));
        limits.extend(files.map(|file| number_after(&read(&file), "")));
    }
    limits.into_iter().flatten().min()
}

/// The word after `label` at the start of a line, if it is a number, and not `max` or `unlimited`.
fn number_after(text: &str, label: &str) -> Option<usize> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tighter_limit_holds() {
        let root =
            std::env::temp_dir().join(format!("tensor-parity-limits-{}", std::process::id()));
        for (file, text, limit) in [
            ("proc/meminfo", "MemTotal:  9 kB\nMemFree: 1 kB", 9216),
            (
                "proc/self/limits",
                "Max data size unlimited 1 bytes\nMax address space 8000 9000 bytes",
                8000,
            ),
            ("proc/self/cgroup", "4:memory:/old\n0::/outer/inner", 8000),
            ("sys/fs/cgroup/outer/inner/memory.max", "max\n", 8000),
            ("sys/fs/cgroup/outer/memory.max", "7000\n", 7000),
            ("sys/fs/cgroup/memory.max", "6000\n", 6000),
            ("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "5000\n", 5000),
        ] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), text).unwrap();
            assert_eq!(limit_below(&root), Some(limit), "{file}");
        }
        fs::remove_dir_all(root).unwrap();
    }
}
