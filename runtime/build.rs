//! Reads `PARITY_GPU`. Whether a test is ignored is fixed when it is built.

fn main() {
    println!("cargo::rerun-if-env-changed=PARITY_GPU");
    println!("cargo::rustc-check-cfg=cfg(gpu_off)");
    match std::env::var_os("PARITY_GPU") {
        Some(value) if value == "off" => println!("cargo::rustc-cfg=gpu_off"),
        Some(value) if value != "on" && !value.is_empty() => {
            println!("cargo::error=PARITY_GPU is {value:?}, but must be `on` or `off`");
        }
        _ => {}
    }
}
