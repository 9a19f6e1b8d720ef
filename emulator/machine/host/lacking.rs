//! Names the functions that the stand-ins lack, when a program looks them up or calls them.

use super::errors::{NOT_FOUND, NOT_SUPPORTED, SUCCESS, Status, report};
use super::{Out, Text, answer, export, loader};
use crate::job::Fault;
use std::ffi::c_int;
use std::path::Path;

pub fn lacks(what: &str) -> Status {
    report(Fault::lacking(format!("the emulator lacks {what}")))
}

macro_rules! lacking {
    ($status:expr, $why:literal: $($name:ident)*) => {$(
        export!($name: () {
            lacks(concat!("`", stringify!($name), "`", $why));
            $status
        });
    )*};
}

/// The closed libraries number their errors in their own ways.
const CUBLAS_NOT_SUPPORTED: c_int = 15;
const CURAND_INTERNAL_ERROR: c_int = 999;

// The loader or `cuGetExportTable` would name these too. But many programs link to them and never
// call them, and the loader may refuse such a program at its start.
lacking! { NOT_SUPPORTED, "":
    cudaStreamBeginCapture cudaStreamEndCapture cudaGraphCreate cudaGraphLaunch cudaIpcGetMemHandle
    cudaIpcOpenMemHandle cudaCreateTextureObject
    cuStreamBeginCapture_v2 cuStreamEndCapture cuGraphCreate cuGraphLaunch cuGraphInstantiateWithFlags cuGraphDestroy
    cuGraphExecDestroy cuGraphUpload cuCtxEnablePeerAccess cuMemcpyPeerAsync cuMemCreate cuMemMap
    cuMemUnmap cuMemRelease cuMemSetAccess cuMemAddressReserve cuMemAddressFree cuMemGetAllocationGranularity
    cuLinkCreate_v2 cuLinkAddData_v2 cuLinkComplete cuTexObjectCreate cuTensorMapEncodeIm2col
    cuOccupancyMaxActiveClusters
}

// Engines make these handles at their start, even if they never use them. The handles are null, which
// the closed libraries themselves refuse in any function that is not listed here.
export!(cublasCreate_v2 | curandCreateGenerator: (out: Out<'_, usize>) { answer(out, 0) });
export!(
    cublasSetStream_v2 | cublasSetMathMode | cublasDestroy_v2 | curandSetStream | curandSetPseudoRandomGeneratorSeed
        | curandDestroyGenerator: () { SUCCESS }
);
lacking! { CUBLAS_NOT_SUPPORTED, ", which is in a closed library with no PTX":
    cublasSgemm_v2 cublasDgemm_v2 cublasHgemm cublasGemmEx cublasGemmBatchedEx cublasGemmStridedBatchedEx
    cublasSgemmStridedBatched cublasDgemmStridedBatched cublasHgemmStridedBatched cublasLtMatmul
}
lacking! { CURAND_INTERNAL_ERROR, ", which is in a closed library with no PTX":
    curandGenerateUniform curandGenerateUniformDouble curandGenerateNormal curandGenerateNormalDouble
}

// NVIDIA's libraries ask for the driver's undocumented functions before they do anything else. So a
// call of this shows that a program has called one of them, and the stack shows which.
export!(cuGetExportTable: () {
    let file_name = |path: &str| Path::new(path).file_name().unwrap_or_default().display().to_string();
    let places = loader::callers().into_iter().filter_map(loader::place_of).map(|(file, symbol)| (file_name(&file), symbol));
    let places = Vec::from_iter(places);
    let outside = Vec::from_iter(places.iter().skip_while(|(file, _)| *file == places[0].0));
    let file = outside.first().map_or("", |(file, _)| file);
    let function = outside.iter().rfind(|place| place.0 == file).map_or("", |(_, symbol)| symbol);
    if ["libnvrtc", "libnvJitLink"].iter().any(|compiler| file.starts_with(compiler)) {
        // The compilers only look for the driver's cache.
        NOT_SUPPORTED
    } else if function.starts_with("cu") || function.starts_with("nccl") {
        lacks(&format!("`{function}` of {file}"))
    } else {
        lacks(&format!("the runtime that is linked into {file}: link it with `nvcc -cudart shared`"))
    }
});

/// Finds the latest version of one of the driver's functions. Libraries look up hundreds that they
/// never call, so a missing one is no fault yet.
fn look_up(name: Text, out: Out<'_, usize>, outcome: Out<'_, c_int>) -> Status {
    let versions = ["_v4", "_v3", "_v2", ""].map(|suffix| name.read() + suffix);
    let found = versions.iter().find_map(|name| loader::own_function(name));
    answer(out, found.unwrap_or(0));
    answer(outcome, found.is_none().into());
    if found.is_some() { SUCCESS } else { NOT_FOUND }
}

export!(cuGetProcAddress: (name: Text, out: Out<'_, usize>) { look_up(name, out, None) });

export!(cuGetProcAddress_v2: (name: Text, out: Out<'_, usize>, _version: c_int, _flags: u64, outcome: Out<'_, c_int>) {
    look_up(name, out, outcome);
    SUCCESS
});

/// A program asks the runtime only for the functions that it needs.
fn require(name: Text, out: Out<'_, usize>, outcome: Out<'_, c_int>) -> Status {
    match look_up(name, out, outcome) {
        SUCCESS => SUCCESS,
        _ => lacks(&format!("the driver's function `{}`", name.read())),
    }
}

export!(cudaGetDriverEntryPoint: (name: Text, out: Out<'_, usize>, _flags: u64, outcome: Out<'_, c_int>) {
    require(name, out, outcome)
});

export!(cudaGetDriverEntryPointByVersion: (
    name: Text, out: Out<'_, usize>, _version: c_int, _flags: u64, outcome: Out<'_, c_int>
) {
    require(name, out, outcome)
});
