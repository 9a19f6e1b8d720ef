//! What this processor can do.

use crate::compile::codegen::c::CpuTarget;
use crate::run::{InstructionSet, Toolchain};

pub(super) struct HostCpu {
    pub target: CpuTarget,
    /// The compiler's flags for it.
    pub flags: &'static str,
    /// Differs between processors for which those flags mean different things.
    pub identity: String,
}

impl HostCpu {
    /// Flags name the extensions, where `-march=native` would let a cache that two machines share
    /// give one of them instructions that it lacks.
    #[cfg(target_arch = "x86_64")]
    pub fn new(toolchain: &Toolchain) -> Self {
        macro_rules! has {
            ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        let has_avx2 = toolchain.instructions != InstructionSet::Baseline
            && has!("avx2", "fma", "f16c", "bmi2");
        let has_avx512 = toolchain.instructions == InstructionSet::Native
            && has!("avx512f", "avx512bw", "avx512dq", "avx512vl");
        let (vector_bytes, registers, flags) = match (has_avx2, has_avx512) {
            (true, true) => (
                64,
                32,
                "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mbmi2 -mtune=skylake-avx512 -mprefer-vector-width=512",
            ),
            (true, false) => (32, 16, "-mavx2 -mfma -mf16c -mbmi2 -mtune=haswell"),
            (false, _) => (16, 16, ""),
        };
        Self::with(CpuTarget { vector_bytes, registers, threads: toolchain.threads }, flags)
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn new(toolchain: &Toolchain) -> Self {
        let registers = if toolchain.instructions == InstructionSet::Native { 32 } else { 16 };
        Self::with(CpuTarget { vector_bytes: 16, registers, threads: toolchain.threads }, "")
    }

    fn with(target: CpuTarget, flags: &'static str) -> Self {
        Self {
            target,
            flags,
            identity: format!("{} {}", std::env::consts::ARCH, std::env::consts::OS),
        }
    }
}
