//! The `cuda` feature on a machine that may have no GPU.

use crate::project::Project;

#[test]
#[ignore = "fetches and builds cudarc once more; scripts/long-tests runs it"]
fn a_users_own_cudarc_may_choose_the_version_and_no_gpu_is_never_a_pass() {
    // This is the oldest version of cudarc that tensor-parity accepts.
    let project = Project::with(
        "with_cudarc",
        "cudarc = { version = \"=0.19.0\", features = [\"cuda-12040\"] }\n",
    );
    let test = |variables: &str, features: &str| {
        project.cargo(&format!(
            "CARGO_NET_OFFLINE=false {variables} cargo test --lib --features {features}"
        ))
    };
    let features = "tensor-parity/cuda,tensor-parity/cuda-emulator";
    let hidden = test("CUDA_VISIBLE_DEVICES=", features);
    hidden
        .has("test inside::fused_gpu ... FAILED")
        .has("NVIDIA driver")
        .has("PARITY_GPU=off")
        .has("4 passed; 1 failed");
    hidden.has("--features tensor-parity/cuda inside::fused_gpu -- --exact");
    test("PARITY_GPU=off", features).succeeded().has("ignored, built with PARITY_GPU=off");
    test("PARITY_GPU=off PARITY_CUBIN=sm_90 PARITY_NVRTC=/nowhere", features)
        .has("NVRTC was not found at /nowhere: install");
    test("PARITY_GPU=maybe", features).has("must be `on` or `off`");
}
