//! Builds CUDA source with NVRTC, which needs no GPU.
//!
//! The library is called directly, because cudarc's bindings cannot be told which file to load.
//! They open NVRTC by name, even if another copy is already open: with 12.9 opened by its path, as
//! for `PARITY_NVRTC`, and 13.0 on the loader's path, cudarc 0.19 silently uses 13.0.

use super::source::{LAUNCH, Target, headers};
use super::{Job, SOURCES_DIGEST, signature};
use crate::run::Toolchain;
use crate::run::cache::{self, BuildInputs};
use crate::{Error, Result, bail, ensure};
use libloading::{Library, Symbol};
use std::env::current_dir;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The result of building one source file.
pub struct Module {
    /// The machine code.
    pub cubin: Vec<u8>,
    /// The PTX that the machine code was assembled from.
    pub ptx: String,
    /// The compiler's log, with each kernel's registers and spills.
    pub log: String,
    /// The mangled name of each kernel, in the order of [`Job::kernels`].
    pub symbols: Vec<String>,
}

fn loaded(toolchain: &Toolchain) -> Result<&'static Nvrtc> {
    static LOADED: OnceLock<Result<Nvrtc>> = OnceLock::new();
    LOADED.get_or_init(|| Nvrtc::load(toolchain)).as_ref().map_err(Error::clone)
}

/// NVRTC's major and minor version.
pub fn version(toolchain: &Toolchain) -> Result<(i32, i32)> {
    Ok(loaded(toolchain)?.version)
}

/// The newest architecture that NVRTC supports and that is no newer than `card`. Both are numbers
/// such as 90 for `sm_90`.
pub fn architecture_for(card: i32, toolchain: &Toolchain) -> Result<i32> {
    let Nvrtc { architectures, version: (major, minor), .. } = loaded(toolchain)?;
    let newest = architectures.iter().copied().filter(|&known| known <= card).max();
    newest.ok_or_else(|| {
        Error::new(format_args!("NVRTC {major}.{minor} cannot build for a card as old as sm_{card}: install an earlier version"))
    })
}

/// Builds one of a job's sources for an architecture such as `sm_90`.
pub fn build(
    job: &Job,
    source: usize,
    architecture: &str,
    toolchain: &Toolchain,
) -> Result<Module> {
    let nvrtc = loaded(toolchain)?;
    let (kernels, source) = (job.kernels(source), &job.sources[source]);
    let options = nvrtc.options(job, source.plain_text().is_none(), architecture);
    // NVRTC treats the source as a file in the working folder, and looks for headers there too.
    let here = if job.is_generated { PathBuf::new() } else { current_dir().map_err(Error::new)? };
    let preprocessor = match source.plain_text() {
        Some(_) => String::new(),
        None => toolchain.cxx_compiler()?.identity,
    };
    let key = format!(
        "{}\n{preprocessor}\n{SOURCES_DIGEST}\n{here:?}\n{options:?}\n{kernels:?}\n{}",
        nvrtc.identity,
        source.key()
    );
    let digits = architecture.trim_matches(|c: char| !c.is_ascii_digit());
    let architecture = digits.parse().unwrap_or(0);
    let target = Target { version: nvrtc.version, architecture, is_emulated: false };
    let entry = cache::fetch(toolchain, &key, |folder| {
        let reads = source.build(&kernels, &target, (folder, toolchain), |text, kernels| {
            let text = with_prelude(text, kernels);
            let Module { cubin, ptx, log, symbols } = nvrtc.compile(&text, &options, kernels)?;
            // The cached file holds the module's parts, separated by NUL bytes. The cubin comes
            // last, since only it can contain NUL.
            let parts = [symbols.join(" ").into_bytes(), log.into(), ptx.into(), cubin];
            cache::write(folder, cache::PRODUCT, parts.join(&0))?;
            let search: Vec<_> = nvrtc.includes.iter().map(|folder| here.join(folder)).collect();
            Ok(BuildInputs::reachable(&text, &here, &search))
        })?;
        cache::keep_only_product(folder);
        Ok(reads)
    })?;
    let product = std::fs::read(&entry.path).map_err(Error::new)?;
    let mut parts = product.splitn(4, |&byte| byte == 0);
    let mut text = || String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
    let (symbols, log, ptx) = (text().split_whitespace().map(Into::into).collect(), text(), text());
    Ok(Module { cubin: parts.next().unwrap_or_default().to_vec(), ptx, log, symbols })
}

/// The C headers that kernels written for nvcc include. NVRTC does not have them.
const C_HEADERS: &str = "assert.h cassert float.h cfloat limits.h climits math.h cmath stddef.h \
                         cstddef stdint.h cstdint stdio.h cstdio stdlib.h cstdlib string.h cstring";
/// The C++ headers for which CCCL (NVIDIA's C++ libraries) has a `cuda/std/` version.
const CPP_HEADERS: &str = "algorithm array limits tuple type_traits utility";

/// The name and text of each header that NVRTC is given in place of a missing one. The C headers
/// are empty, since [`with_prelude`] adds their declarations. The C++ headers forward to CCCL.
fn virtual_headers() -> Vec<(&'static str, String)> {
    let empty = [C_HEADERS, headers::OF_THE_RUNTIME].into_iter().flat_map(str::split_whitespace);
    let forwarded = |name| {
        let include =
            format!("#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}");
        (name, format!("#if __has_include(<cuda/std/{name}>)\n{include}\n#endif\n"))
    };
    empty.map(|name| (name, String::new())).chain(CPP_HEADERS.split(' ').map(forwarded)).collect()
}

/// Adds to a source the declarations that nvcc provides implicitly. Also adds a variable for each
/// of its `kernels` that records the parameter types, so that a launch's arguments can be checked.
fn with_prelude(text: &str, kernels: &[&str]) -> String {
    let before =
        [headers::VERSION, headers::LIMITS, include_str!("source/standard.cuh"), signature::HEADER];
    let after = signature::definitions(text, kernels, "__device__");
    // `int64_t` is `long` for nvcc, but CCCL makes it `long long` for NVRTC.
    let cccl = ["cub/", "cuda/", "cooperative_groups", "cuda_pipeline.h"];
    let mentions = |start| ['<', '"'].iter().any(|quote| text.contains(&format!("{quote}{start}")));
    let has_cccl = cccl.into_iter().chain(CPP_HEADERS.split(' ')).any(mentions);
    let long = if has_cccl { "long long" } else { "long" };
    format!("#define PARITY_LONG {long}\n{}{text}\n#line 1 \"{LAUNCH}\"\n{after}", before.concat())
}

type Program = *mut c_void;
type Strings = *const *const c_char;

/// The loaded NVRTC library.
struct Nvrtc {
    library: Library,
    /// A part of the cache key that differs between builds of the library, even of one version.
    identity: String,
    version: (i32, i32),
    architectures: Vec<c_int>,
    /// The folders of CUDA's headers.
    includes: Vec<PathBuf>,
    /// Keeps NVRTC's builtins library loaded.
    _builtins: Vec<Library>,
}

/// Calls an NVRTC function and evaluates to its status. Each argument is written `value => type`.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let function: Symbol<'_, unsafe extern "C" fn($($type),*) -> c_int> =
            $library.get(stringify!($name)).map_err(|_| {
                Error::new(concat!("NVRTC has no ", stringify!($name), ": install version 12 or later"))
            })?;
        function($($argument),*)
    }};
}

impl Nvrtc {
    fn load(toolchain: &Toolchain) -> Result<Self> {
        const INSTALL: &str = "install the CUDA toolkit or the Python package nvidia-cuda-nvrtc, \
                               and name the folder of libnvrtc in PARITY_NVRTC";
        let in_folder = |folder: &Path| files(folder, "libnvrtc.so");
        let candidates: Vec<PathBuf> = match &toolchain.nvrtc {
            Some(path) if path.is_dir() => in_folder(path),
            Some(path) => vec![path.clone()],
            None => {
                let roots = toolchain.cuda_roots.iter();
                let folders = roots.flat_map(|root| [root.join("lib64"), root.join("lib")]);
                let by_name =
                    ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"].map(PathBuf::from);
                folders.flat_map(|folder| in_folder(&folder)).chain(by_name).collect()
            }
        };
        // SAFETY: these are NVIDIA's libraries, which are designed to be loaded at run time.
        let open = |path: &PathBuf| unsafe { Library::new(path) }.ok();
        let Some((library, path)) = candidates.iter().find_map(|path| Some((open(path)?, path)))
        else {
            match &toolchain.nvrtc {
                Some(path) => bail!("NVRTC was not found at {}: {INSTALL}", path.display()),
                None => bail!("NVRTC was not found: {INSTALL}"),
            }
        };
        let loaded = file_of(&library).unwrap_or_else(|| path.clone());
        // NVRTC opens its builtins library by name. Outside the loader's search path, that only
        // works if the library is already open.
        let folder = path.parent().unwrap_or(path);
        let builtins = files(folder, "libnvrtc-builtins.so").iter().filter_map(open).collect();
        let beside = [folder.join("../include"), folder.join("../../cuda_runtime/include")];
        let includes =
            beside.into_iter().chain(toolchain.cuda_roots.iter().map(|root| root.join("include")));
        let includes = includes.filter(|folder| folder.join("cuda_fp16.h").is_file()).take(1);
        // CUB is in a subfolder in CUDA 13, and in a separate Python package for CUDA 12.
        let with_cccl =
            |folder: PathBuf| [folder.join("cccl"), folder.join("../../cuda_cccl/include"), folder];
        let includes = includes.flat_map(with_cccl).filter(|folder| folder.is_dir()).collect();
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the signature is nvrtc.h's, and both pointers are valid.
        unsafe { call!(library, nvrtcVersion(&mut major => *mut c_int, &mut minor => *mut c_int)) };
        // SAFETY: the signatures are nvrtc.h's, and the list has the length that NVRTC asked for.
        let architectures = unsafe {
            let mut count = 0;
            call!(library, nvrtcGetNumSupportedArchs(&mut count => *mut c_int));
            let mut list = vec![0; count as usize];
            call!(library, nvrtcGetSupportedArchs(list.as_mut_ptr() => *mut c_int));
            list
        };
        let parts = files(loaded.parent().unwrap_or(folder), "libnvrtc-builtins.so");
        let parts: Vec<_> =
            parts.iter().chain([&loaded]).map(|file| cache::fingerprint(file)).collect();
        let identity = format!("nvrtc {major}.{minor} {loaded:?} {parts:?}");
        let version = (major, minor);
        Ok(Self { library, identity, version, architectures, includes, _builtins: builtins })
    }

    /// The compiler options. `is_sliced` is true if the source is the part of a user's file that
    /// its kernels need, as `source/slice.rs` cuts it out.
    fn options(&self, job: &Job, is_sliced: bool, architecture: &str) -> Vec<String> {
        let gpu = format!("--gpu-architecture={architecture}");
        let mut options = vec![gpu, "--std=c++17".into(), "--ptxas-options=-v".into()];
        if job.is_generated {
            options.push("--fmad=false".into());
        } else {
            let include = |folder: &PathBuf| format!("--include-path={}", folder.display());
            options.extend(self.includes.iter().map(include));
        }
        // Source that was cut down to what its kernels need has no host code, but its `constexpr`
        // functions may lack `__device__`.
        options.extend(is_sliced.then(|| "--device-as-default-execution-space".into()));
        options
    }

    fn compile(&self, source: &str, options: &[String], kernels: &[&str]) -> Result<Module> {
        let c_string = |text: &str| {
            CString::new(text).map_err(|_| Error::new("the CUDA source has a NUL byte"))
        };
        let source = c_string(source)?;
        let header = |(name, text): &(&str, String)| Ok((c_string(name)?, c_string(text)?));
        let virtual_headers = virtual_headers().iter().map(header).collect::<Result<Vec<_>>>()?;
        let options = options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
        let address = |kernel: &&str| c_string(&signature::address(kernel));
        let kernels = kernels.iter().map(address).collect::<Result<Vec<_>>>()?;
        let (names, headers): (Vec<_>, Vec<_>) =
            virtual_headers.iter().map(|(name, text)| (name.as_ptr(), text.as_ptr())).unzip();
        let mut program: Program = std::ptr::null_mut();
        // SAFETY: the signatures are nvrtc.h's. Every string outlives the program, which is
        // destroyed only after `finish` is done with it.
        unsafe {
            let status = call!(self.library, nvrtcCreateProgram(
                &mut program => *mut Program, source.as_ptr() => *const c_char, c"kernel.cu".as_ptr() => *const c_char,
                names.len() as c_int => c_int, headers.as_ptr() => Strings, names.as_ptr() => Strings
            ));
            ensure!(status == 0, "NVRTC could not start (status {status})");
            let module = self.finish(program, &options, &kernels);
            call!(self.library, nvrtcDestroyProgram(&mut program => *mut Program));
            module
        }
    }

    /// Compiles `program`, and reads back the results.
    ///
    /// # Safety
    /// `program` must be live and not yet compiled.
    unsafe fn finish(
        &self,
        program: Program,
        options: &[CString],
        kernels: &[CString],
    ) -> Result<Module> {
        macro_rules! read {
            ($size:ident, $contents:ident) => {{
                let mut len = 0;
                call!(self.library, $size(program => Program, &mut len => *mut usize));
                let mut bytes = vec![0u8; len];
                call!(self.library, $contents(program => Program, bytes.as_mut_ptr() => *mut u8));
                bytes
            }};
        }
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).replace('\0', "");
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the signatures are nvrtc.h's, and each buffer has the size that NVRTC asked for.
        unsafe {
            // NVRTC drops unreferenced variables, so those that record each kernel's parameter
            // types are named too.
            let variable =
                |at| CString::new(format!("&{}", signature::variable(at))).unwrap_or_default();
            let variables: Vec<CString> = (0..kernels.len()).map(variable).collect();
            for name in kernels.iter().chain(&variables) {
                call!(self.library, nvrtcAddNameExpression(program => Program, name.as_ptr() => *const c_char));
            }
            let (count, options) = (options.len() as c_int, options.as_ptr());
            let status = call!(self.library, nvrtcCompileProgram(program => Program, count => c_int, options => Strings));
            let log = text(read!(nvrtcGetProgramLogSize, nvrtcGetProgramLog));
            if status != 0 {
                bail!("NVRTC could not build the kernel:\n{}", log.trim_end());
            }
            let mut symbols = vec![];
            for kernel in kernels {
                let mut symbol = std::ptr::null();
                let status = call!(self.library, nvrtcGetLoweredName(
                    program => Program, kernel.as_ptr() => *const c_char, &mut symbol => *mut *const c_char
                ));
                ensure!(status == 0, "the source has no kernel {kernel:?}");
                symbols.push(CStr::from_ptr(symbol).to_string_lossy().into_owned());
            }
            let ptx = text(read!(nvrtcGetPTXSize, nvrtcGetPTX));
            Ok(Module { cubin: read!(nvrtcGetCUBINSize, nvrtcGetCUBIN), ptx, log, symbols })
        }
    }
}

/// The file that the dynamic loader chose for a library, which may have been opened by name only.
#[cfg(target_os = "linux")]
fn file_of(library: &Library) -> Option<PathBuf> {
    // SAFETY: the symbol is only used as an address. `Dl_info` holds only pointers, so all zeros
    // are valid. On success, its file name is a string that lives as long as the library.
    unsafe {
        let address = *library.get::<*const c_void>("nvrtcVersion").ok()?;
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then_some(())?;
        Some(CStr::from_ptr(info.dli_fname).to_str().ok()?.into())
    }
}

#[cfg(not(target_os = "linux"))]
fn file_of(_: &Library) -> Option<PathBuf> {
    None
}

/// The files in a folder whose names start with `prefix`, sorted.
fn files(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let has_prefix = |entry: &DirEntry| entry.file_name().to_string_lossy().starts_with(prefix);
    let mut paths = Vec::from_iter(cache::list(folder).filter(has_prefix).map(|file| file.path()));
    paths.sort();
    paths
}
