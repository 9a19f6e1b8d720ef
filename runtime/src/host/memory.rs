//! Finds out how much memory this process may use, from Linux's `/proc` and `/sys`.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

/// The number of bytes that this process may use: the smallest of the machine's memory, the
/// process's limits and its container's limits. Returns `None` if the system does not report them.
pub fn limit() -> Option<usize> {
    static LIMIT: OnceLock<Option<usize>> = OnceLock::new();
    *LIMIT.get_or_init(|| limit_below(Path::new("/")))
}

/// The number of bytes that this process may still allocate.
pub(crate) fn room() -> Option<usize> {
    static LIMITS: OnceLock<Vec<MemoryLimit>> = OnceLock::new();
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    room_in(LIMITS.get_or_init(|| limits_below(Path::new("/"))), &status)
}

/// A limit in bytes, and the label of the line in `/proc/self/status` that gives the usage which
/// counts against that limit.
type MemoryLimit = (usize, &'static str);

/// The fewest bytes that are still free under any of `limits`. `status` is the text of
/// `/proc/self/status`, which gives the current usage.
fn room_in(limits: &[MemoryLimit], status: &str) -> Option<usize> {
    let used = |label| number_after(status, label).unwrap_or(0) << 10;
    limits.iter().map(|&(limit, label)| limit.saturating_sub(used(label))).min()
}

fn limit_below(root: &Path) -> Option<usize> {
    room_in(&limits_below(root), "")
}

/// Reads the memory limits of the machine, the process and its cgroups from the file system at
/// `root`, which is `/` except in tests.
fn limits_below(root: &Path) -> Vec<MemoryLimit> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let kilobytes = number_after(&read("proc/meminfo".as_ref()), "MemTotal:");
    let process_limits = read("proc/self/limits".as_ref());
    let mut limits = vec![
        (kilobytes.map(|kilobytes| kilobytes << 10), "VmRSS:"),
        (number_after(&process_limits, "Max address space"), "VmSize:"),
        (number_after(&process_limits, "Max data size"), "VmData:"),
    ];

    // Each line looks like `4:memory:/a/b`. In cgroups v2, the controller field is empty. The
    // limits of all enclosing groups apply too.
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let files = groups.map(|group| Path::new(mount).join(group).join(file));
        limits.extend(files.map(|file| (number_after(&read(&file), ""), "VmRSS:")));
    }
    limits.into_iter().filter_map(|(limit, label)| Some((limit?, label))).collect()
}

/// The number after `label` at the start of a line, or `None` for `max` or `unlimited`.
fn number_after(text: &str, label: &str) -> Option<usize> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_is_held_against_its_own_kind_of_use() {
        let (limits, status) =
            ([(10_000, "VmRSS:"), (12_000, "VmSize:")], "VmSize: 9 kB\nVmRSS: 2 kB");
        assert_eq!(room_in(&limits, status), Some(12_000 - 9216));
        assert_eq!(room_in(&limits[..1], status), Some(10_000 - 2048));
    }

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
