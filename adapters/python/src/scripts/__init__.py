"""The Python side of tensor-parity. The Rust crate embeds these files, and installs them for each process."""
