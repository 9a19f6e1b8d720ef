//! The program that runs one job. All of its code is in the machine's shared library, so that a
//! user's host code can link to the library in place of CUDA's runtime.

#[link(name = "parity_machine")]
unsafe extern "C" {
    safe fn parity_serve();
}

fn main() {
    parity_serve();
}
