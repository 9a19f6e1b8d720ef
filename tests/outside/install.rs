//! Runs the README's example as a new user would, in a folder outside the repository.

use crate::project::Project;
use std::fs;
use std::path::Path;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// The code block in this language of the README's section "An example".
fn block(language: &str) -> String {
    let readme = fs::read_to_string(Path::new(REPOSITORY).join("README.md")).unwrap();
    let (_, section) = readme.split_once("## An example").unwrap();
    let (_, rest) = section.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}

/// Makes a git repository `origin` of the working tree, including uncommitted changes, and returns its URL.
fn publish(folder: &Path) -> String {
    let script = format!(
        "mkdir origin && cd origin && tar -C '{REPOSITORY}' --exclude ./target --exclude './.*' -c . | tar -x && \
         git init -q && git add . && git -c user.name=test -c user.email=test commit -qm test"
    );
    Project::at(folder).cargo(&script).succeeded();
    format!("file://{}/origin", folder.display())
}

/// Runs the example with tensor-parity from `source`, and asserts that it prints each line that the
/// README shows. `more` is appended to the manifest.
fn example(folder: &Path, source: &str, more: &str) -> Project {
    let dependencies = block("toml").replace("path = \"../tensor-parity/runtime\"", source);
    assert!(dependencies.contains(source));
    fs::create_dir_all(folder.join("tests")).unwrap();
    let manifest =
        format!("[package]\nname = \"my-crate\"\nedition = \"2024\"\n\n{dependencies}{more}");
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.join("tests/norm.rs"), block("rust")).unwrap();
    let project = Project::at(folder);
    let output = project.cargo("CARGO_NET_OFFLINE=false cargo test");
    for line in block("text").lines().filter(|line| line.trim() != "...") {
        output.has(&line.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    output.lacks("warning");
    project
}

#[test]
#[ignore = "builds everything again; scripts/long-tests runs it"]
fn from_packages() {
    let folder = tempfile::Builder::new().prefix("déjà vu ").tempdir().unwrap();
    let unpack = format!(
        "cargo package --manifest-path '{REPOSITORY}/Cargo.toml' --workspace --exclude tensor-parity-suite \
         --allow-dirty --no-verify --target-dir . && for crate in package/*.crate; do tar -xf $crate; done"
    );
    Project::at(folder.path())
        .cargo(&format!("export CARGO_NET_OFFLINE=false; {unpack}"))
        .succeeded();
    let version = env!("CARGO_PKG_VERSION");
    let unpacked = |part: &str| folder.path().join(format!("tensor-parity{part}-{version}"));
    for part in ["", "-emulator", "-kernels", "-macros", "-candle", "-onnx", "-python"] {
        assert!(
            ["LICENSE-MIT", "LICENSE-APACHE", "README.md"]
                .iter()
                .all(|file| unpacked(part).join(file).is_file())
        );
    }
    let patch = |part| format!("tensor-parity{part} = {{ path = {:?} }}\n", unpacked(part));
    let patches =
        format!("\n[patch.crates-io]\n{}", ["", "-kernels", "-macros"].map(patch).concat());
    let user = folder.path().join("my-crate");
    let project = example(&user, &format!("version = {version:?}"), &patches);

    // The emulator's package has to hold the sources that its build script compiles.
    let manifest = fs::read_to_string(user.join("Cargo.toml")).unwrap();
    fs::write(user.join("Cargo.toml"), manifest + &patch("-emulator")).unwrap();
    let test = "cargo test --features tensor-parity/cuda-emulator fused_gpu_emulated";
    project.cargo(&format!("CARGO_NET_OFFLINE=false {test}")).succeeded().has("2 passed");
}

#[test]
#[ignore = "needs git and cargo-nextest; scripts/long-tests runs it"]
fn from_a_git_url_and_then_from_a_nextest_archive_in_parts() {
    let folder = tempfile::tempdir().unwrap();
    let [here, there] = ["here", "there"].map(|name| folder.path().join(name));
    let built = example(&here, &format!("git = {:?}", publish(folder.path())), "");
    built.cargo("cargo nextest archive --archive-file tests.tar.zst && mkdir ../there && mv tests.tar.zst Cargo.toml ../there").succeeded();
    fs::remove_dir_all(here).unwrap();

    let part = |number: usize| {
        let arguments =
            format!("--archive-file tests.tar.zst --workspace-remap . --partition hash:{number}/2");
        Project::at(&there)
            .cargo(&format!(
                "PARITY_OUTPUT=parity cargo-nextest nextest run --no-fail-fast {arguments}"
            ))
            .text
    };
    let parts = [1, 2].map(part);
    assert!(parts.iter().all(|text| text.contains("PASS")), "{parts:#?}");
    assert_eq!(parts.concat().matches("PASS [").count(), 4, "{parts:#?}");
    assert!(
        fs::read_to_string(there.join("parity/index.html"))
            .unwrap()
            .contains("6 tests, of which 2 failed")
    );
}

#[test]
#[ignore = "needs git, and builds everything again; scripts/long-tests runs it"]
fn the_command_from_a_git_url() {
    let folder = tempfile::tempdir().unwrap();
    let unoptimised = "--debug --config profile.dev.package.tensor-parity-kernels.opt-level=0";
    let install = format!(
        "cargo install --git {} cargo-parity --root . {unoptimised}",
        publish(folder.path())
    );
    let script = format!(
        "CARGO_NET_OFFLINE=false {install} && PATH=$PWD/bin:$PATH cargo parity explain --help"
    );
    Project::at(folder.path()).cargo(&script).succeeded().has("Usage: cargo parity explain");
}
