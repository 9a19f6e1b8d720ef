//! Detects the host processor's vector instructions, and chooses compiler flags for them.

use crate::compile::codegen::c::CpuTarget;
use crate::run::{InstructionSet, Toolchain};

/// The host processor, as the code generator and the C compiler need to know it.
pub(super) struct HostCpu {
    pub target: CpuTarget,
    /// The compiler flags that enable the processor's instruction set extensions.
    pub flags: &'static str,
    /// The architecture and operating system. They are part of the cache key, since the same flags
    /// give different code on different platforms.
    pub identity: String,
}

impl HostCpu {
    /// The flags list each extension explicitly. With `-march=native`, two machines that share a
    /// cache would have the same key, and one could load instructions that it lacks.
    #[cfg(target_arch = "x86_64")]
    pub fn new(toolchain: &Toolchain) -> Self {
        const AVX512: &str = "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mbmi2 \
                              -mtune=skylake-avx512 -mprefer-vector-width=512";
        macro_rules! has {
            ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        let has_avx2 = toolchain.instructions != InstructionSet::Baseline
            && has!("avx2", "fma", "f16c", "bmi2");
        let has_avx512 = toolchain.instructions == InstructionSet::Native
            && has!("avx512f", "avx512bw", "avx512dq", "avx512vl");
        let (vector_bytes, registers, flags) = match (has_avx2, has_avx512) {
            (true, true) => (64, 32, AVX512),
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
        let identity = format!("{} {}", std::env::consts::ARCH, std::env::consts::OS);
        Self { target, flags, identity }
    }
}
