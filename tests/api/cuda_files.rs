//! CUDA kernels that are taken from whole source files, with their headers and host code.

use std::fs;
use tensor_parity::prelude::*;
use tensor_parity_kernels::run::cuda::emulator::{self, Order};
use tensor_parity_kernels::run::cuda::{Argument, Buffer, Job, Launch, Source, nvrtc};

#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(C)]
struct Affine {
    scale: f32,
    is_negated: bool,
    padding: [u8; 3],
    shift: f64,
}

#[parity_test(dtypes(f32, f16), variants(), cuda_kernels(reversed, as_torch_half, past_the_end(should_fail = memory)))]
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

fn as_torch_half(inputs: &Inputs) -> CudaLaunch {
    launch(if inputs["x"].dtype() == DType::F16 { "at::Half" } else { "float" }, 99)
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
        "at tests/api/project/include/scale.cuh:35, called from tests/api/project/src/scale.cu:16";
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
        if let Ok(architecture) = std::env::var("PARITY_CUBIN") {
            nvrtc::build(&job, 0, &architecture, toolchain).unwrap();
        }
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
fn what_is_reached_and_lacking_never_gives_way_to_a_namesake() {
    let general = "template <class T> __device__ float f(T) { return 1; }\n";
    let of_trait = "template <class T> struct S { static constexpr int n = 1; };\n";
    let uses_trait = "\n__device__ float f(float) { return S<float>::n; }";
    for text in [
        format!("{general}template <> __device__ float f<float>(float) {{ return absent(); }}"),
        format!("{general}__device__ absent f(float) {{ return 2; }}"),
        format!("{general}ABSENT_DEVICE float f(float) {{ return 2; }}"),
        format!("{general}__device__ ABSENT(3) float f(float) {{ return 2; }}"),
        format!("{general}__device__ float ABSENT f(float) {{ return 2; }}"),
        format!("{general}__device__ float g() {{ return absent; }} __device__ float f(float) {{ return g(); }}"),
        format!("{of_trait}template <> struct S<float> {{ absent x; static constexpr int n = 2; }};{uses_trait}"),
        "constexpr int n = 1;\nnamespace a { constexpr int n = absent; __device__ float f(float) { return n; } } using a::f;".into(),
    ] {
        assert_refused(Project::new(text + CALLS_F).value(), &["k.cu:2:"]);
    }
}

#[test]
fn an_error_that_names_only_a_variable_is_traced_to_its_type() {
    let project = Project::new("struct S { absent x; };\n__global__ void k(S s) {}");
    assert_refused(project.value(), &["k.cu:1:", "absent"]);
}

#[test]
fn host_code_is_not_run_in_a_kernels_place() {
    let project = Project::new(format!("float f(float x) {{ return x; }}{CALLS_F}"));
    assert_refused(project.value(), &["k.cu:1: `f` is host code"]);
}

#[test]
fn a_missing_header_matters_only_if_the_kernel_may_depend_on_it() {
    let with = |rest: &str| Project::new(format!("#include \"config.h\"\n{rest}{CALLS_F}")).value();
    assert_eq!(with("__device__ float f(float x) { return x; }"), Ok(1.0));
    assert_refused(with(""), &["k.cu:3:", "`include_dir` can name their folders: config.h"]);
    let conditional = "#ifdef FAST\n#define f(x) 2\n#else\n#define f(x) 3\n#endif";
    assert_refused(with(conditional), &["k.cu:1: the header \"config.h\" was not found", "`FAST`"]);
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
    assert_refused(project.value(), &["k.cu:1: k(float *y)", "k.cu:2: k(float2 *y)"]);
    assert_eq!(project.run("k(float *)", |_| {}), Ok(1.0));
    assert_eq!(project.run("k(float2 *y)", |_| {}), Ok(2.0));
    assert_eq!(project.run("t<(1 + 2)>(float *)", |_| {}), Ok(3.0));
    assert_refused(project.run("k(int *)", |_| {}), &["no single `__global__` function"]);
}

#[test]
fn torchs_narrow_floats_have_their_limits() {
    let project = Project::new(
        "template <class T> __global__ void k(float *y) { *y = std::numeric_limits<T>::lowest(); }",
    );
    assert_eq!(project.run("k<at::Half>", |_| {}), Ok(-65504.0));
    assert_eq!(project.run("k<c10::Float8_e4m3fn>", |_| {}), Ok(-448.0));
}

#[test]
fn torchs_types_for_sums_and_the_standard_functions_of_c_are_there() {
    let project = Project::new(
        "template <class T> __global__ void k(float *y) { std::memset(y, 0, 4); \
         *y += 10 * sizeof(at::acc_type<T, true>) + sizeof(at::opmath_type<T>); }",
    );
    assert_eq!(project.run("k<at::BFloat16>", |_| {}), Ok(44.0));
    assert_eq!(project.run("k<std::int32_t>", |_| {}), Ok(84.0));
}

#[test]
fn a_constant_function_that_does_not_build_matters_only_where_it_is_called() {
    let project = Project::new(
        "template <int N> struct S { static constexpr int n() { return N; } };\n\
         template <> struct S<2> { static constexpr int n() { return absent; } };\n\
         template <int N> __global__ void k(float *y) { constexpr int n = S<N>::n(); *y = n; }",
    );
    assert_eq!(project.run("k<1>", |_| {}), Ok(1.0));
    assert_refused(project.run("k<2>", |_| {}), &["k.cu:2:", "absent"]);
}

#[test]
fn a_macro_may_hold_a_pragma() {
    let text = "#define SUM *y = 0; _Pragma(\"unroll\") for (int i = 0; i < 4; i++) *y += i;\n\
                __global__ void k(float *y) { SUM }";
    assert_eq!(Project::new(text).value(), Ok(6.0));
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
    assert_refused(
        project.run("k<2, 3>", |_| {}),
        &["no single `__global__` function", "k<int N>"],
    );
    assert_refused(project.run("other", |_| {}), &["`other`", "no single `__global__` function"]);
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
