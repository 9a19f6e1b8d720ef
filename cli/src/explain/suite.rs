//! Writes a `#[parity_test]` for each call, with its inputs, into a package.

use std::path::{Path, PathBuf, absolute};
use std::{env, fs, io};
use tensor_parity::{Case, Error};
use tensor_parity_python::Function;
use tensor_parity_python::capture::Call;

/// The tests from one run of a script: `tests/NAME.rs`, and its data in `tests/NAME/`.
pub struct Suite {
    package: PathBuf,
    name: String,
    /// The script and its arguments.
    command: Vec<String>,
    tests: Vec<String>,
    needs_gpu: bool,
}

impl Suite {
    /// Chooses a name that is free, so that earlier tests and their inputs stay. Nothing is written yet.
    pub fn new(package: &Path, script: &Path, arguments: &[String]) -> Result<Self, Error> {
        let path = script
            .to_str()
            .ok_or_else(|| Error::new(format!("the path {script:?} is not UTF-8")))?;
        let stem = script.file_stem().unwrap_or_default().to_string_lossy();
        let stem = stem.to_lowercase().replace(|x: char| !x.is_ascii_alphanumeric(), "_");
        let mut names =
            (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}_{number}") });
        let is_free = |name: &String| {
            let folder = package.join("tests").join(name);
            !folder.exists() && !folder.with_extension("rs").exists()
        };
        let name = names.find(is_free).expect("some name is free");
        let command = [path.to_owned()].into_iter().chain(arguments.iter().cloned()).collect();
        Ok(Self { package: package.into(), name, command, tests: vec![], needs_gpu: false })
    }

    /// Saves a call, and returns the function that repeats it.
    pub fn add(&mut self, call: &Call, case: &Case) -> Result<Function, Error> {
        let folder = self.package.join("tests").join(&self.name);
        let folder = fs::create_dir_all(&folder)
            .and_then(|()| folder.canonicalize())
            .map_err(unwritable(&folder))?;
        let here = env::current_dir().map_err(Error::new)?;
        let test = format!(
            "call_{}{}",
            call.number,
            if call.gradients.is_some() { "_backward" } else { "" }
        );
        let file = folder.join(&test).with_extension("json");
        call.save(
            &file,
            case,
            &pathdiff::diff_paths(&here, &folder).unwrap_or(here),
            &self.command,
        )?;

        let saved = format!("Function::saved_call(\"tests/{}/{test}.json\")", self.name);
        let (name, line) = (call.name.escape_debug(), call.line.escape_debug());
        let rule = if call.allows_tf32 { "matmul = tf32, " } else { "" };
        let option = if call.is_on_gpu { "cuda_backends" } else { "backends" };
        self.needs_gpu |= call.is_on_gpu;
        self.tests.push(format!(
            "// `{name}` at {line}\n\
             #[parity_test({rule}variants(), {option}(\n    \
                 torch = {saved},\n    \
                 compiled = {saved}.compiled(),\n\
             ))]\n\
             fn {test}(g: &Graph) -> Result<Vec<Expr>, Error> {{\n    \
                 {saved}.trace(g, &[])\n\
             }}\n"
        ));
        Ok(Function::saved_call(file))
    }

    /// Writes the tests, and a manifest if the package has none. Returns the file with the tests.
    pub fn finish(self) -> Result<Option<PathBuf>, Error> {
        if self.tests.is_empty() {
            return Ok(None);
        }
        let head = format!(
            "//! The calls of compiled functions in `{}`, on the inputs that they had.\n\n\
             use tensor_parity::prelude::*;\nuse tensor_parity_python::Function;\n",
            self.command[0].escape_debug()
        );
        let file = self.package.join(format!("tests/{}.rs", self.name));
        fs::write(&file, [head, self.tests.join("\n")].join("\n")).map_err(unwritable(&file))?;
        let path = self.package.join("Cargo.toml");
        if !path.exists() {
            manifest(self.needs_gpu)
                .and_then(|text| fs::write(&path, text))
                .map_err(unwritable(&path))?;
        }
        Ok(Some(file))
    }
}

/// A manifest that takes tensor-parity from the source that this command was built from.
fn manifest(needs_gpu: bool) -> io::Result<String> {
    let source = absolute(env!("CARGO_MANIFEST_DIR"))?;
    let features = if needs_gpu { r#", features = ["cuda-emulator"]"# } else { "" };
    // A JSON string is also a TOML string.
    let path = |folder| serde_json::to_string(&source.with_file_name(folder));
    Ok(format!(
        "[package]\nname = \"parity-cases\"\nedition = \"2024\"\n\n[workspace]\n\n\
         [dev-dependencies]\n\
         tensor-parity = {{ path = {}{features} }}\n\
         tensor-parity-python = {{ path = {} }}\n\n\
         [profile.dev.package]\n\
         tensor-parity-kernels = {{ opt-level = 3, debug = false, debug-assertions = false, \
         overflow-checks = false, incremental = false }}\n",
        path("runtime")?,
        path("adapters/python")?,
    ))
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(format!("cannot write {}: {error}", path.display()))
}
