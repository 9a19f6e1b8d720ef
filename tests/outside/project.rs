//! Builds the crate in `fixture/` once, and runs commands and tests in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

pub struct Project {
    root: PathBuf,
    tests: PathBuf,
}

/// What a command printed.
pub struct Output {
    pub text: String,
    is_success: bool,
}

pub fn project() -> &'static Project {
    static PROJECT: OnceLock<Project> = OnceLock::new();
    PROJECT.get_or_init(|| {
        let (repository, root) = (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")).join("outside"));
        let manifest = format!(
            "[package]\nname = \"outside\"\nedition = \"2021\"\n\n[workspace]\n\n[profile.dev]\ndebug = false\n\n\
             [dependencies]\ntensor-parity = {{ path = {:?} }}\n",
            repository.join("runtime")
        );
        let read = |path| fs::read_to_string(repository.join(path)).unwrap();
        for (path, text) in [
            ("Cargo.toml", manifest),
            ("Cargo.lock", read("Cargo.lock")),
            ("src/lib.rs", read("tests/outside/fixture/lib.rs")),
            ("tests/adapter.rs", read("tests/outside/fixture/adapter.rs")),
            ("tests/my-kernels.rs", read("tests/outside/fixture/kernels.rs")),
        ] {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        let unbuilt = Project { root, tests: PathBuf::new() };
        let built = unbuilt.cargo("cargo test --no-run");
        let (_, rest) = built.succeeded().lacks("warning").text.split_once("my-kernels.rs (").unwrap();
        Project { tests: unbuilt.root.join(rest.split_once(')').unwrap().0), ..unbuilt }
    })
}

impl Project {
    /// A copy of the fixture crate, with `dependencies` appended to its manifest. It is not built
    /// until a command needs it.
    pub fn with(name: &str, dependencies: &str) -> Self {
        let copy = project().root.with_file_name(name);
        for path in ["Cargo.toml", "Cargo.lock", "src/lib.rs"] {
            let text = fs::read_to_string(project().root.join(path)).unwrap();
            fs::create_dir_all(copy.join("src")).unwrap();
            fs::write(
                copy.join(path),
                if path == "Cargo.toml" { text + dependencies } else { text },
            )
            .unwrap();
        }
        Self { root: copy, tests: PathBuf::new() }
    }

    /// The crate in an existing folder. Nothing is written or built.
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned(), tests: PathBuf::new() }
    }

    /// Creates or replaces a file of the crate.
    pub fn write(&self, path: &str, text: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars()
            .filter(|(name, _)| name.starts_with("PARITY_") || name == "CARGO_TARGET_DIR")
        {
            command.env_remove(name);
        }
        command
            .current_dir(&self.root)
            .env("RUST_BACKTRACE", "0")
            .env("CARGO_NET_OFFLINE", "true")
            .env("CARGO_TERM_COLOR", "never");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a shell command line in the crate's folder.
    pub fn cargo(&self, line: &str) -> Output {
        self.command("sh").args(["-c", line]).output().unwrap().into()
    }

    /// A command that runs the test binary with these environment variables.
    pub fn tests(&self, variables: &[(&str, &str)]) -> Command {
        let mut command = self.command(&self.tests);
        command.envs(variables.iter().copied());
        command
    }
}

pub fn run(variables: &[(&str, &str)], arguments: &[&str]) -> Output {
    project().tests(variables).args(arguments).output().unwrap().into()
}

/// Runs the one test of this name.
pub fn test(variables: &[(&str, &str)], name: &str) -> Output {
    let output = run(variables, &[name, "--exact"]);
    output.has("running 1 test");
    output
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        Self {
            text: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
            is_success: output.status.success(),
        }
    }
}

impl Output {
    /// Asserts that the output contains `words`, ignoring line breaks.
    #[track_caller]
    pub fn has(&self, words: &str) -> &Self {
        assert!(
            self.text.split_whitespace().collect::<Vec<_>>().join(" ").contains(words),
            "{words:?} is not in:\n{}",
            self.text
        );
        self
    }

    #[track_caller]
    pub fn lacks(&self, words: &str) -> &Self {
        assert!(!self.text.contains(words), "{words:?} is in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn failed(&self) -> &Self {
        assert!(!self.is_success, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        assert!(self.is_success, "{}", self.text);
        self
    }
}
