//! An adapter in a crate outside the workspace gets all that the project's own adapters get.

use crate::project::project;
use std::fs;
use std::path::Path;

#[test]
fn an_outside_adapter_gets_blame_and_the_wrong_layer() {
    let run = |name| project().cargo(&format!("cargo test --test adapter -- --exact {name}"));
    run("whole_tiles::engine").succeeded().has("1 passed");
    for name in ["ragged::engine", "ragged::isolated"] {
        run(name)
            .failed()
            .has("pass `tiling`: the test passes without it")
            .has("layer `dense2` is off by")
            .has("the last terms left out")
            .lacks("also beyond");
    }
}

#[test]
fn no_adapter_uses_anything_that_is_hidden() {
    fn visit(folder: &Path) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                visit(&path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let source = fs::read_to_string(&path).unwrap();
                for hidden in ["::__", "tensor_parity_kernels", "doc(hidden)", "fn built_in"] {
                    assert!(!source.contains(hidden), "{} has `{hidden}`", path.display());
                }
            }
        }
    }
    for adapter in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/adapters")).unwrap() {
        visit(&adapter.unwrap().path().join("src"));
    }
}
