//! A compiler or a cache that is missing, broken or shared.

use crate::project::{Output, project, test};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const FUSED: &str = "named::f32::n_33::shift_1::fused_cpu";

/// A new temporary folder whose name has spaces, a quote and accents, and its path.
fn folder() -> (tempfile::TempDir, String) {
    let folder = tempfile::Builder::new().prefix("caché d'été ").tempdir().unwrap();
    let path = folder.path().to_str().unwrap().to_owned();
    (folder, path)
}

fn entries(cache: &str) -> Vec<PathBuf> {
    let paths =
        fs::read_dir(Path::new(cache).join("kernels")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_dir()).collect()
}

/// Creates a fake compiler that runs the shell script `line`, and returns its path.
fn compiler(folder: &str, line: &str) -> String {
    let path = format!("{folder}/cc.sh");
    fs::write(&path, line).unwrap();
    // `install` writes the executable. If this process did, a child that another thread forks could
    // inherit the open file, and running it would fail with "text file busy".
    assert!(
        std::process::Command::new("install")
            .args([&path, &format!("{folder}/cc")])
            .status()
            .unwrap()
            .success()
    );
    format!("{folder}/cc")
}

#[test]
fn a_missing_compiler_is_one_sentence() {
    test(&[("PATH", "/nowhere"), ("CC", "")], FUSED)
        .has("no C compiler `cc` was found: install gcc or clang")
        .has("1 failed");
}

#[test]
fn a_compiler_that_fails_or_hangs_is_an_error() {
    let (_folder, path) = folder();
    let failing = compiler(&path, "#!/bin/sh\necho out of inodes >&2; exit 9");
    test(&[("CC", &failing), ("PARITY_CACHE", &path)], FUSED)
        .has("failed (exit status: 9)")
        .has("out of inodes");
    let hanging = compiler(&path, "#!/bin/sh\nexec sleep 60");
    test(&[("CC", &hanging), ("PARITY_CACHE", &path), ("PARITY_TIMEOUT", "0.5")], FUSED)
        .has("did not finish in 0.5 s");
}

#[test]
fn sixteen_processes_share_one_cold_cache() {
    let (_folder, cache) = folder();
    let start =
        |_| project().tests(&[("PARITY_CACHE", &cache)]).args([FUSED, "--exact"]).spawn().unwrap();
    for child in (0..16).map(start).collect::<Vec<_>>() {
        Output::from(child.wait_with_output().unwrap()).has("1 passed");
    }
    assert_eq!(entries(&cache).len(), 1);
}

#[test]
fn a_process_killed_during_a_compile_leaves_nothing_that_is_loaded() {
    let (_folder, cache) = folder();
    let once = compiler(
        &cache,
        "#!/bin/sh\nif mkdir ../../killed; then echo half > product; kill -9 $PPID; else exec cc \"$@\"; fi",
    );
    test(&[("CC", &once), ("PARITY_CACHE", &cache)], FUSED).lacks("test result");
    test(&[("CC", &once), ("PARITY_CACHE", &cache)], FUSED).succeeded();
}

#[test]
fn a_corrupt_entry_is_built_again() {
    let (_folder, cache) = folder();
    test(&[("PARITY_CACHE", &cache)], FUSED).succeeded();
    let product = entries(&cache)[0].join("product");
    let whole = fs::read(&product).unwrap();
    fs::write(&product, &whole[..whole.len() / 2]).unwrap();
    test(&[("PARITY_CACHE", &cache)], FUSED).succeeded();
    assert_eq!(fs::read(product).unwrap(), whole);
}

#[test]
fn the_cache_is_private_and_one_that_is_not_is_refused() {
    let (_folder, cache) = folder();
    test(&[("PARITY_CACHE", &cache)], FUSED).succeeded();
    let kernels = Path::new(&cache).join("kernels");
    assert_eq!(kernels.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    fs::set_permissions(kernels, fs::Permissions::from_mode(0o777)).unwrap();
    test(&[("PARITY_CACHE", &cache)], FUSED).has("can be written by other users");
}

#[test]
fn the_cache_drops_what_was_used_longest_ago() {
    let (_folder, cache) = folder();
    test(&[("PARITY_CACHE", &cache)], FUSED).succeeded();
    let old = entries(&cache).remove(0);
    for path in [&old, &old.with_file_name("trimmed")] {
        fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    test(&[("PARITY_CACHE", &cache), ("PARITY_CACHE_MB", "0")], &FUSED.replace("33", "1"))
        .succeeded();
    assert!(!old.exists() && entries(&cache).len() == 1);
}

#[test]
fn without_a_writable_cache_kernels_are_still_built() {
    test(&[("PARITY_CACHE", "/dev/null/cache")], FUSED).succeeded();
}

#[test]
fn a_bad_variable_is_refused_by_name() {
    for name in ["SEED", "REPORT", "THREADS", "CPU", "TIMEOUT", "CACHE_MB", "CUBIN", "GPU", "CASE"]
        .map(|name| format!("PARITY_{name}"))
    {
        test(&[(&name, "-banana")], FUSED).has("1 failed").has(&name).has("-banana");
    }
}

#[test]
fn a_program_that_is_no_compiler_is_named() {
    test(&[("CC", "true")], FUSED).has("`true` reported success but wrote no file").has("`CC`");
}

#[test]
fn a_variable_that_steers_the_compiler_is_part_of_the_key() {
    let ((_cache, cache), (_correct, correct), (_broken, broken)) = (folder(), folder(), folder());
    fs::write(format!("{correct}/forced.h"), "").unwrap();
    fs::write(format!("{broken}/forced.h"), "#error the other header").unwrap();
    for variable in ["CPATH", "C_INCLUDE_PATH"] {
        let with = |headers| {
            test(
                &[("CC", "cc -include forced.h"), ("PARITY_CACHE", &cache), (variable, headers)],
                FUSED,
            )
        };
        with(&correct).succeeded();
        with(&broken).has("the other header");
    }
}

#[test]
fn an_architecture_needs_its_number() {
    for text in ["sm_", "sm_a", "sm_9", "sm_9x0"] {
        test(&[("PARITY_CUBIN", text)], FUSED).has("must be an architecture such as sm_90");
    }
    test(&[("PARITY_CUBIN", "sm_90a")], FUSED).succeeded();
}
