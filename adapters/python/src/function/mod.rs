//! The user's own PyTorch code, as a reference and as a backend.

mod backend;
pub(crate) mod import;
mod operations;

use crate::package::unwritable;
use crate::worker;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use tensor_parity::{Error, Expr, Graph, HostTensor, adapter};

/// A PyTorch function or `nn.Module`. [`trace`](Self::trace) makes it the reference of a test, and
/// as a [`Backend`](tensor_parity::Backend) it is the code under test.
///
/// ```
/// use tensor_parity::prelude::*;
/// use tensor_parity_python::Function;
///
/// #[parity_test(dtypes(bf16), backends(inductor = Function::new("model.py", "rope").compiled()))]
/// fn rope(g: &Graph, #[dim(1..=129)] t: usize) -> Result<Vec<Expr>, Error> {
///     let q = g.randn("q", [2, 3, t, 8]);
///     let [cos, sin] = ["cos", "sin"].map(|name| g.randn(name, [2, t, 8]));
///     Function::new("model.py", "rope").trace(g, &[q, cos, sin])
/// }
/// ```
///
/// As a backend, a function is called with the graph's inputs in the order in which they were made.
/// A module gets the inputs that are named like its parameters and buffers in their place, and the
/// others as arguments. Strided inputs arrive as views. If the code changes an input that the traced
/// reference does not change, the verdict is `memory`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Function {
    source: PathBuf,
    /// `None` for a saved call.
    expression: Option<String>,
    is_compiled: bool,
    device: &'static str,
}

impl Function {
    /// `source` is a `.py` file, relative to the package, or the name of an installed module.
    /// `expression` is evaluated in it once, with PyTorch's seed set to 0. It gives a function or an
    /// `nn.Module`, as `"rope"`, `"lambda x: norm(x, eps=1e-6)"` and `"Block(64).eval()"` do.
    pub fn new(source: impl AsRef<Path>, expression: impl Into<String>) -> Self {
        Self { expression: Some(expression.into()), ..Self::saved_call(source) }
    }

    /// A script's call of a compiled function, from the JSON file that `cargo parity explain` has
    /// written for it. The script is run again up to that call, which then gets the saved tensors.
    /// Trace it with no arguments. [`compiled`](Self::compiled) uses the script's own `torch.compile`.
    pub fn saved_call(path: impl AsRef<Path>) -> Self {
        Self { source: path.as_ref().into(), expression: None, is_compiled: false, device: "cpu" }
    }

    /// As a backend, runs under `torch.compile`. If the outputs are wrong, the report names the
    /// optimisations without which the test passes, and the first operation that goes wrong.
    pub fn compiled(self) -> Self {
        Self { is_compiled: true, ..self }
    }

    /// As a backend, runs on the first GPU.
    pub fn cuda(self) -> Self {
        Self { device: "cuda", ..self }
    }

    /// Calls the code on `arguments`, adds its operations to the graph, and returns the tensors that
    /// it returns, flattened. If it returns none, they are the arguments that it has changed.
    ///
    /// A module's parameters and buffers become inputs under their own names, in the test's dtype, and
    /// `stress` leaves them alone. If the graph already has an input of that name, it is used instead.
    ///
    /// # Errors
    /// If the code raises an exception or reads a value that depends on an input, as a branch does,
    /// or if a result needs a random operator or one that is not supported. The error has the line.
    #[track_caller]
    pub fn trace(&self, g: &Graph, arguments: &[Expr]) -> Result<Vec<Expr>, Error> {
        let folder = tempfile::tempdir().map_err(unwritable)?;
        let names = Vec::from_iter((0..arguments.len()).map(|at| at.to_string()));
        let values = adapter::current_values(g, arguments)?;
        let named = names.iter().map(String::as_str).zip(&values);
        HostTensor::save_named(folder.path().join("inputs.safetensors"), named)?;
        let request = json!({ "dtype": operations::dtype_name(g.dtype()) });
        self.ask("trace", request, folder.path())?;
        import::import(g, folder.path(), arguments, self.origin())
    }

    fn origin(&self) -> (String, String) {
        (self.source.display().to_string(), self.expression.clone().unwrap_or_default())
    }

    /// Has the Python worker call its function `action` for this code.
    fn ask(&self, action: &str, mut request: Value, folder: &Path) -> Result<Value, Error> {
        let is_file = self.expression.is_none() || self.source.extension() == Some("py".as_ref());
        let source = if is_file { self.file()? } else { self.source.clone() };
        // Files in different folders may import different modules of one name, and a script may
        // change any setting, so those do not share a process.
        let (module, worker) = match self.expression {
            Some(_) => ("function", source.parent().unwrap_or(&source)),
            None => ("explain.replay", &*source),
        };
        request["task"] = format!("{module}.{action}").into();
        request["source"] = source.to_string_lossy().into();
        request["expression"] = self.expression.clone().into();
        worker::ask(worker, request, folder)
    }

    fn file(&self) -> Result<PathBuf, Error> {
        let package = PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
        let path = package.join(&self.source);
        path.canonicalize()
            .map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))
    }
}
