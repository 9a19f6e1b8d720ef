//! The cache of compiled kernels: a kernel is rebuilt when anything that its build read has
//! changed, and only then.

use crate::case;
use std::fs;
use std::path::PathBuf;
use tensor_parity::prelude::*;
use tensor_parity_kernels::compile::{self, Passes};
use tensor_parity_kernels::run::cuda::emulator::{self, Order};
use tensor_parity_kernels::run::cuda::{Argument, Buffer, Job, Launch, nvcc};
use tensor_parity_kernels::run::{Toolchain, cpu};

/// A folder of headers, and a toolchain with a cache of its own.
struct Bench {
    folder: tempfile::TempDir,
    toolchain: Toolchain,
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("en-têtes $1 #").tempdir().unwrap();
        let mut toolchain = tensor_parity::__suite::toolchain().unwrap().clone();
        toolchain.cuda_roots = vec![nvcc::toolkit(&toolchain).unwrap().root];
        toolchain.cache = Some(folder.path().join("cache"));
        Self { folder, toolchain }
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// Writes a file with a fixed modification time, so that the time cannot reveal an edit.
    fn write(&self, name: &str, text: &str) {
        let path = PathBuf::from(self.path(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        // A build is not cached if it starts in the same tick of the file system's clock as a
        // change to one of its files.
        std::thread::sleep(std::time::Duration::from_millis(20));
    }

    /// The value of the macro `VALUE` in an emulated kernel whose source starts with `head`.
    fn emulated(&self, head: &str) -> f32 {
        let outcome = emulator::run(&job(head), Order::Forward, &self.toolchain).unwrap();
        outcome.results[0].to_f32_vec()[0]
    }

    /// Saves `text` as a shell script, and returns the command that runs it.
    fn script(&self, text: &str) -> Vec<String> {
        self.write("wrapper.sh", text);
        vec!["sh".into(), self.path("wrapper.sh")]
    }

    fn built_for_cpu(&self) -> Result<cpu::Executable, Error> {
        let case = case(DType::F32, |g| -g.randn("x", [4]));
        cpu::Executable::new(&compile::plan(case.program(), Passes::default())?, &self.toolchain)
    }
}

fn job(head: &str) -> Job {
    let launch = Launch {
        source: 0,
        kernel: "k".into(),
        grid: [1; 3],
        block: [1; 3],
        shared_bytes: 0,
        arguments: vec![Argument::Buffer(0)],
    };
    Job {
        sources: vec![format!("{head}\n__global__ void k(float *y) {{ *y = VALUE; }}").into()],
        is_generated: false,
        buffers: vec![Buffer::output("output 0".into(), &[1], DType::F32)],
        launches: vec![launch],
        results: vec![0],
    }
}

#[test]
fn each_edit_of_a_nested_header_is_seen_though_size_and_time_stay() {
    let bench = Bench::new();
    bench.write("outer.h", "#include \"detail/inner.h\"");
    for value in [1.0, 2.0, 1.0] {
        bench.write("detail/inner.h", &format!("#define VALUE {value}"));
        assert_eq!(bench.emulated(&format!("#include \"{}\"", bench.path("outer.h"))), value);
    }
}

#[test]
fn a_new_header_that_hides_an_old_one_or_is_only_asked_about_is_seen() {
    let mut bench = Bench::new();
    let flags = ["-I".into(), bench.path("near"), "-isystem".into(), bench.path("far")];
    bench.toolchain.cxx.extend(flags);
    let head = "#define NAME <lib/value.h>\n#include NAME\n\
                #if __has_include(<extra.h>)\n#undef VALUE\n#define VALUE 4\n#endif";
    for (name, value) in [
        ("far/lib/value.h", 1.0),
        ("far/lib/value.h", 2.0),
        ("near/lib/value.h", 3.0),
        ("far/extra.h", 4.0),
    ] {
        bench.write(name, &format!("#define VALUE {value}"));
        assert_eq!(bench.emulated(head), value);
    }
}

#[test]
fn a_build_during_which_a_header_changed_is_not_kept() {
    let mut bench = Bench::new();
    bench.write("forced.h", "");
    bench.toolchain.cc = bench.script(
        "header=$(dirname \"$0\")/forced.h; cc -include \"$header\" \"$@\" || exit\n\
         case \"$*\" in *-MD*) ;; *) echo '#error edited' > \"$header\";; esac",
    );
    bench.built_for_cpu().unwrap();
    assert!(bench.built_for_cpu().is_err_and(|error| error.to_string().contains("edited")));
}

#[test]
fn an_edit_of_a_file_that_the_command_names_is_seen() {
    let mut bench = Bench::new();
    bench.toolchain.cc = bench.script("exec cc \"$@\"");
    bench.toolchain.cc.push(format!("@{}", bench.path("flags")));
    bench.write("flags", "-DCORRECT");
    bench.built_for_cpu().unwrap();
    bench.write("flags", "-fno-such-flag");
    assert!(bench.built_for_cpu().is_err());
    bench.write("flags", "-DCORRECT");
    bench.script("exit 1");
    assert!(bench.built_for_cpu().is_err());
}

#[test]
fn a_library_that_is_still_loaded_does_not_stand_in_for_its_successor() {
    let mut bench = Bench::new();
    bench.toolchain.cc.extend(["-include".into(), bench.path("forced.h")]);
    bench.write("forced.h", "");
    let _loaded = bench.built_for_cpu().unwrap();
    bench.write("forced.h", "#pragma GCC visibility push(hidden)");
    assert!(bench.built_for_cpu().is_err(), "the new library exports no kernel");
}

#[test]
fn no_compiler_runs_while_nothing_changes() {
    let mut bench = Bench::new();
    let counting = bench.script("echo >> \"$(dirname \"$0\")/runs\"; exec \"$@\"");
    bench.toolchain.cc.splice(..0, counting.clone());
    bench.toolchain.cxx.splice(..0, counting);
    bench.write("value.h", "#include <cmath>\n#define VALUE 1");
    let runs_after_building = || {
        bench.built_for_cpu().unwrap();
        bench.emulated(&format!("#include \"{}\"", bench.path("value.h")));
        fs::read(bench.path("runs")).unwrap().len()
    };
    assert_eq!(runs_after_building(), runs_after_building());
}

#[test]
fn a_failed_build_is_tried_again_only_after_an_edit() {
    let mut bench = Bench::new();
    let counting = bench.script("echo >> \"$(dirname \"$0\")/runs\"; exec \"$@\"");
    bench.toolchain.cxx.splice(..0, counting);
    bench.write("value.h", "#define VALUE absent");
    let head = format!("#include \"{}\"", bench.path("value.h"));
    let runs_after_failing = || {
        let error = emulator::run(&job(&head), Order::Forward, &bench.toolchain).err().unwrap();
        assert!(error.to_string().contains("\"absent\" is undefined"), "{error}");
        fs::read(bench.path("runs")).unwrap().len()
    };
    assert_eq!(runs_after_failing(), runs_after_failing());
    bench.write("value.h", "#define VALUE 3");
    assert_eq!(bench.emulated(&head), 3.0);
}

/// A toolchain with no toolkit, whose Python is a script that stands in for pip.
fn with_pip(bench: &Bench, script: &str) -> Toolchain {
    use std::os::unix::fs::PermissionsExt;
    bench.write("python", &format!("#!/bin/sh\necho >> \"$0.runs\"\n{script}"));
    fs::set_permissions(bench.path("python"), PermissionsExt::from_mode(0o700)).unwrap();
    Toolchain { cuda_roots: vec![], python: bench.path("python").into(), ..bench.toolchain.clone() }
}

#[test]
fn the_toolkit_is_installed_once_and_never_used_half_installed() {
    let bench = Bench::new();
    let install =
        "mkdir -p \"$7/nvidia/cu13/bin\" \"$7/nvidia/cu13/lib\"; touch \"$7/nvidia/cu13/bin/nvcc\"";
    let killed = with_pip(&bench, &format!("{install}; kill -9 $$"));
    let error = nvcc::toolkit(&killed).err().unwrap().to_string();
    assert!(error.contains("-m pip install") && error.contains("nvidia-cuda-nvcc==13"), "{error}");

    let other = Bench::new();
    other.write("cache/toolkits/installing-killed/half", "");
    let toolchain = with_pip(&other, &format!("sleep 0.2; {install}"));
    let find = || nvcc::toolkit(&toolchain).unwrap().root;
    let roots = std::thread::scope(|scope| {
        [scope.spawn(find), scope.spawn(find)].map(|one| one.join().unwrap())
    });
    assert!(roots[0] == roots[1] && roots[0].starts_with(other.path("cache")));
    assert_eq!(fs::read(other.path("python.runs")).unwrap().len(), 1);
    assert!(!fs::exists(other.path("cache/toolkits/installing-killed")).unwrap());
}
