//! CUDA kernels that are taken from whole source files, with their headers and host code.

use std::fs;
use tensor_parity::prelude::*;
use tensor_parity_kernels::run::cuda::emulator::{self, Order};
use tensor_parity_kernels::run::cuda::{Argument, Buffer, Job, Launch, Source};

#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(C)]
struct Affine {
    scale: f32,
    is_negated: bool,
    padding: [u8; 3],
    shift: f64,
}

#[parity_test(dtypes(f32, f16), variants(), cuda_kernels(reversed, by_its_launcher, past_the_end(should_fail = memory)))]
fn scale(g: &Graph) -> Expr {
    let backwards =
        g.input("order", HostTensor::from_vec((0..100).rev().collect::<Vec<i64>>(), [100]));
    g.randn("x", [100]).index_select(backwards, 0) * -0.5 + 3.0
}

fn launch(element: &str, last: i32) -> CudaLaunch {
    let order: Vec<u8> = (0..100).flat_map(|at| (last - at).to_ne_bytes()).collect();
    CudaLaunch::file("tests/api/project/src/scale.cu", &format!("ops::scale<{element}, BLOCK>"))
        .include_dir("tests/api/project/include")
        .define("BLOCK", "64")
        .block([64, 1, 1])
        .in_place("x", 0)
        .bytes(&order)
        .null()
        .by_value(&Affine { scale: 0.5, is_negated: true, padding: [0; 3], shift: 3.0 })
        .scalar(100)
}

fn reversed(inputs: &Inputs) -> CudaLaunch {
    launch(CudaLaunch::type_name(inputs["x"].dtype()), 99)
}

/// The launcher fills a struct of pointers and a `__constant__`, and chooses the grid.
fn by_its_launcher(inputs: &Inputs) -> CudaLaunch {
    let name = format!("ops::run_scale<{}>", CudaLaunch::type_name(inputs["x"].dtype()));
    let launch = CudaLaunch::host("tests/api/project/src/scale.cu", &name);
    let launch = launch.flags_from("tests/api/project/build/compile_commands.json");
    launch.input("x").input("order").output(0).scalar(100).null()
}

fn past_the_end(inputs: &Inputs) -> CudaLaunch {
    launch(CudaLaunch::type_name(inputs["x"].dtype()), 100)
}

#[test]
fn a_fault_is_reported_at_the_users_file_and_line() {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let run = command
        .args(["cuda_files::scale::f32::past_the_end_emulated", "--show-output"])
        .output()
        .unwrap();
    let report =
        String::from_utf8(run.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    let places =
        "at tests/api/project/include/scale.cuh:26, called from tests/api/project/src/scale.cu:12";
    assert!(report.contains(places), "{report}");
}

/// A temporary folder with the file `k.cu`, whose kernel takes the one argument `float *y`.
struct Project(tempfile::TempDir);

impl Project {
    fn new(text: impl AsRef<[u8]>) -> Self {
        Self(tempfile::Builder::new().prefix("noyaux é #").tempdir().unwrap()).with("k.cu", text)
    }

    fn with(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn run(&self, kernel: &str, change: impl FnOnce(&mut Source)) -> Result<f32, String> {
        let mut source = Source::file(&self.0.path().join("k.cu"));
        change(&mut source);
        let (grid, block, arguments) = ([1; 3], [1; 3], vec![Argument::Buffer(0)]);
        let job = Job {
            sources: vec![source],
            is_generated: false,
            buffers: vec![Buffer::output("output 0".into(), &[1], DType::F32)],
            launches: vec![Launch {
                source: 0,
                kernel: kernel.into(),
                grid,
                block,
                shared_bytes: 0,
                arguments,
            }],
            results: vec![0],
        };
        let toolchain = tensor_parity::__suite::toolchain().unwrap();
        let outcome = emulator::run(&job, Order::Forward, toolchain);
        let outcome = outcome.map_err(|error| error.to_string())?;
        Ok(outcome.results[0].as_slice()[0])
    }

    fn value(&self) -> Result<f32, String> {
        self.run("k", |_| {})
    }
}

#[track_caller]
fn assert_refused(result: Result<f32, String>, words: &[&str]) {
    let error = result.unwrap_err();
    assert!(words.iter().all(|words| error.contains(words)), "{error}");
}

const CALLS_F: &str = "\n__global__ void k(float *y) { *y = f(1.0f); }";

#[test]
fn a_missing_header_is_an_error_whatever_it_may_hold() {
    let with = |header: &str| {
        let function = "__device__ float f(float x) { return x; }";
        Project::new(format!("#include {header}\n{function}{CALLS_F}")).value()
    };
    assert_refused(
        with("\"config.h\""),
        &["the header `config.h` is missing", "`include_dir`", "k.cu:1:"],
    );
    assert_refused(with("<cudnn_of_old.h>"), &["-m pip install nvidia-cudnn-cu13`"]);
}

#[test]
#[ignore = "needs Python with torch; .ci/run installs it"]
fn the_headers_of_an_installed_pytorch_are_found() {
    let project = Project::new(
        "#include <c10/util/Half.h>\n#include <c10/util/complex.h>\n#include <curand_kernel.h>\n\
         __global__ void k(float *y) { curandStatePhilox4_32_10_t state; curand_init(0, 0, 0, &state);\n\
         const c10::complex<float> z(c10::Half(3.0f), curand(&state) == 0x6627e8d5); *y = (z * z).real(); }",
    );
    assert_eq!(project.value(), Ok(8.0));
}

#[test]
fn flags_reach_the_compiler() {
    let project = Project::new(
        "#define f(x) (y[0] = 1e-40f, *(volatile float *)y * VALUE + __CUDA_ARCH__ * 0)".to_owned()
            + CALLS_F,
    );
    let with =
        |flags: &[&str]| project.run("k", |source| flags.iter().for_each(|flag| source.flag(flag)));
    assert_eq!(with(&["-D 'VALUE=(1, 2.0f)'"]), Ok(2.0 * 1e-40f32));
    assert_eq!(with(&["-DVALUE=2.0f", "--use_fast_math"]), Ok(0.0));
    assert_refused(with(&["--no-such-flag"]), &["--no-such-flag"]);
    assert_refused(with(&["-arch=sm_80"]), &["call `arch`"]);
    let no_entry = |source: &mut Source| {
        source.flags_from("tests/api/project/build/compile_commands.json".as_ref())
    };
    assert_refused(project.run("k", no_entry), &["has no command for", "k.cu"]);
}

#[test]
fn the_architecture_is_chosen() {
    let project = Project::new("#define f(x) __CUDA_ARCH__".to_owned() + CALLS_F);
    assert_eq!(project.value(), Ok(900.0));
    assert_eq!(project.run("k", |source| source.set_architecture("sm_80")), Ok(800.0));
    assert_refused(
        project.run("k", |source| source.set_architecture("sm_100")),
        &["has no sm_100"],
    );
    assert_refused(
        project.run("k", |source| source.set_architecture("ampere")),
        &["such as sm_80"],
    );
}

#[test]
fn mistakes_in_host_code_are_named() {
    let project = Project::new(
        "__global__ void k(float *y) { extern __shared__ float s[]; *s = 1; *y = *s; }\n\
         extern \"C\" { void cublasSgemm_v2(); void cufftPlan1d(); }\n\
         void fine(float *y) { cudaFuncSetAttribute(k, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000); k<<<1, 1, 60000>>>(y); }\n\
         void greedy(float *y) { k<<<1, 1, 60000>>>(y); }\n\
         void wide(float *y) { k<<<1, 2048, 4>>>(y); }\n\
         void overrun(float *y) { cudaMemset(y, 0, 8); }\n\
         void on_the_host(float *y) { *y = 1; }\n\
         void closed(float *) { cublasSgemm_v2(); }\n\
         void unknown(float *) { cufftPlan1d(); }\n\
         cudaError_t refusing(float *) { return cudaErrorInvalidValue; }",
    );
    let call =
        |name| project.run(name, |source| *source = Source::host(&project.0.path().join("k.cu")));
    assert_eq!(call("fine"), Ok(1.0));
    assert_refused(call("greedy"), &["refuses to launch `k`", "`cudaFuncSetAttribute`"]);
    assert_refused(call("wide"), &["a block of [2048, 1, 1]"]);
    assert_refused(call("overrun"), &["out of bounds: element 1 of output 0"]);
    assert_refused(call("on_the_host"), &["SIGSEGV"]);
    assert_refused(call("closed"), &["`cublasSgemm_v2`"]);
    assert_refused(call("unknown"), &["undefined symbol: cufftPlan1d"]);
    assert_refused(call("refusing"), &["`refusing` returned the CUDA error 1"]);
}

#[test]
fn ptx_runs_as_it_is() {
    let text = "\u{feff}.version 8.0\r\n.target sm_80\r\n.address_size 64\r\n.visible .entry k(.param .u64 y) {\r\n\
                .reg .b64 a; ld.param.u64 a, [y]; st.f32 [a], 2.5; }";
    let run =
        |text: &str, kernel| Project::new("").run(kernel, |source| *source = Source::ptx(text));
    assert_eq!(run(text, "k"), Ok(2.5));
    assert_refused(run(text, "other"), &["the PTX has no kernel `other`"]);
    assert_refused(run(&text.replace("2.5;", "2.5"), "k"), &["line 5 of the PTX: expected"]);
}

#[test]
fn an_edit_of_the_file_a_header_or_a_define_is_seen() {
    let text = |factor| format!("#include \"v.h\"\n#define f(x) {factor} * VALUE{CALLS_F}");
    let project = Project::new(text(1)).with("v.h", "#ifndef VALUE\n#define VALUE 1\n#endif");
    assert_eq!(project.value(), Ok(1.0));
    assert_eq!(project.run("k", |source| source.define("VALUE", "(2 + 3)")), Ok(5.0));
    let project = project.with("v.h", "#define VALUE 2");
    assert_eq!(project.value(), Ok(2.0));
    assert_eq!(project.with("k.cu", text(3)).value(), Ok(6.0));
}

#[test]
fn an_overload_is_chosen_by_the_types_of_its_parameters() {
    let project = Project::new(
        "__global__ void k(float *y) { *y = 1; }\n__global__ void k(float2 *y = nullptr) { y->x = 2; }\n\
         template <int N> __global__ void t(float *y) { *y = N; }\n\
         template <int N> __global__ void t(float *y, int) { *y = 0; }",
    );
    assert_refused(project.value(), &["overloaded function \"k\""]);
    assert_eq!(project.run("k(float *)", |_| {}), Ok(1.0));
    assert_eq!(project.run("k(float2 *y)", |_| {}), Ok(2.0));
    assert_eq!(project.run("t<(1 + 2)>(float *)", |_| {}), Ok(3.0));
    assert_refused(project.run("k(int *)", |_| {}), &["the launch(1): error"]);
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same() {
    let text = b"\xef\xbb\xbf// caf\xe9\r\n#define f(x) \\\r\n 2\r\n__global__ void k(float *y) { *y = f(1); }";
    assert_eq!(Project::new(text).value(), Ok(2.0));
    let wide: Vec<u8> = "\u{feff}__global__ void k(float *y) {}"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_refused(Project::new(wide).value(), &["UTF-16"]);
}

#[test]
fn a_wrong_path_name_or_define_is_named() {
    let project = Project::new("template <int N> __global__ void k(float *y) { *y = N; }");
    assert_eq!(project.run("k<2>", |_| {}), Ok(2.0));
    assert_refused(project.run("k<2, 3>", |_| {}), &["the launch(1): error", "k<2, 3>"]);
    assert_refused(project.run("other", |_| {}), &["\"other\" is undefined"]);
    assert_refused(
        project.run("k<2>", |source| source.include_dir("nowhere".as_ref())),
        &["include folder", "nowhere"],
    );
    assert_refused(
        project.run("k<2>", |source| source.define("A B;", "1")),
        &["not the name of a macro"],
    );
    assert_refused(
        project.run("k<2>", |source| *source = Source::file("no.cu".as_ref())),
        &["cannot read", "no.cu"],
    );
}
