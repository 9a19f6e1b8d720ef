//! Builds CUDA source with NVRTC, which needs no GPU.
//!
//! The library is called directly. cudarc looks for it only under the names of the CUDA version
//! that it was built for, which a user's own dependency may choose, and panics if they are absent.

use super::Job;
use crate::run::Toolchain;
use crate::run::cache::{self, Reads};
use crate::{Error, Result, bail, ensure};
use libloading::{Library, Symbol};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// One source file, built.
pub struct Module {
    /// The machine code.
    pub cubin: Vec<u8>,
    /// The assembly that it was made from.
    pub ptx: String,
    /// What the assembler said of each kernel's registers and spills.
    pub log: String,
    /// The symbol of each of the job's kernels, in the order of [`Job::kernels`].
    pub symbols: Vec<String>,
}

impl Module {
    /// The sizes of a kernel's parameters.
    pub fn parameter_sizes(&self, symbol: &str) -> Option<Vec<usize>> {
        let (_, rest) = self.ptx.split_once(&format!(".entry {symbol}("))?;
        // Each is like `.param .u64 .ptr name` or `.param .align 2 .b8 name[4]`.
        let size = |parameter: &str| {
            let bits = |word: &str| {
                word.strip_prefix('.')?.strip_prefix(['b', 'f', 's', 'u'])?.parse::<usize>().ok()
            };
            let count = parameter.split(['[', ']']).nth(1).map_or(Ok(1), str::parse).ok()?;
            Some(parameter.split_whitespace().find_map(bits)? / 8 * count)
        };
        rest.split_once(')')?
            .0
            .split(',')
            .filter(|parameter| !parameter.trim().is_empty())
            .map(size)
            .collect()
    }
}

/// Builds one of a job's sources for an architecture such as `sm_90`.
pub fn build(
    job: &Job,
    source: usize,
    architecture: &str,
    toolchain: &Toolchain,
) -> Result<Module> {
    static LOADED: OnceLock<Result<Nvrtc>> = OnceLock::new();
    let nvrtc = LOADED.get_or_init(|| Nvrtc::load(toolchain)).as_ref().map_err(Error::clone)?;
    let mut options = vec![
        format!("--gpu-architecture={architecture}"),
        "--std=c++17".into(),
        "--ptxas-options=-v".into(),
    ];
    if job.is_generated {
        options.push("--fmad=false".into());
    } else {
        options.extend(
            nvrtc.includes.iter().map(|folder| format!("--include-path={}", folder.display())),
        );
    }
    let (kernels, text) = (job.kernels(source), &job.sources[source]);
    // NVRTC takes the source to lie in the working folder, and looks for headers there too.
    let here = if job.is_generated {
        PathBuf::new()
    } else {
        std::env::current_dir().map_err(Error::new)?
    };
    let key = format!(
        "{}\n{here:?}\n{options:?}\n{kernels:?}\n{STANDARD_NAMES:?}\n{STANDARD_HEADER}\n{text}",
        nvrtc.identity
    );
    let entry = cache::fetch(toolchain, &key, |folder| {
        let search: Vec<_> = nvrtc.includes.iter().map(|folder| here.join(folder)).collect();
        let reads = Reads::reachable(&with_prelude(text), &here, &search);
        let Module { cubin, ptx, log, symbols } = nvrtc.compile(text, &options, &kernels)?;
        cache::write(
            folder,
            cache::PRODUCT,
            [symbols.join(" ").into_bytes(), log.into(), ptx.into(), cubin].join(&0),
        )?;
        Ok(reads)
    })?;
    let product = std::fs::read(&entry.path).map_err(Error::new)?;
    let mut parts = product.splitn(4, |&byte| byte == 0);
    let mut text = || String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
    let (symbols, log, ptx) = (text().split_whitespace().map(Into::into).collect(), text(), text());
    Ok(Module { cubin: parts.next().unwrap_or_default().to_vec(), ptx, log, symbols })
}

/// NVRTC has no standard headers, and kernels written for nvcc include these.
const STANDARD_NAMES: [&CStr; 12] = [
    c"math.h",
    c"cmath",
    c"stdint.h",
    c"cstdint",
    c"float.h",
    c"cfloat",
    c"stddef.h",
    c"cstddef",
    c"limits.h",
    c"climits",
    c"stdio.h",
    c"cuda_runtime.h",
];
const STANDARD_HEADER: &str = include_str!("standard.cuh");

/// nvcc includes this header unasked.
fn with_prelude(source: &str) -> String {
    format!("#include <cuda_runtime.h>\n#line 1\n{source}")
}

type Program = *mut c_void;
type Strings = *const *const c_char;

struct Nvrtc {
    library: Library,
    /// Tells apart two builds of the library, also those of one version.
    identity: String,
    /// The folders that have `cuda_fp16.h`.
    includes: Vec<PathBuf>,
    _builtins: Vec<Library>,
}

/// Calls an NVRTC function, given each argument's type, and gives its status.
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
                let folders = toolchain
                    .cuda_roots
                    .iter()
                    .flat_map(|root| [root.join("lib64"), root.join("lib")]);
                let by_name =
                    ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"].map(PathBuf::from);
                folders.flat_map(|folder| in_folder(&folder)).chain(by_name).collect()
            }
        };
        // SAFETY: these are NVIDIA's libraries, which are made to be loaded this way.
        let open = |path: &PathBuf| unsafe { Library::new(path) }.ok();
        let Some((library, path)) = candidates.iter().find_map(|path| Some((open(path)?, path)))
        else {
            match &toolchain.nvrtc {
                Some(path) => bail!("NVRTC was not found at {}: {INSTALL}", path.display()),
                None => bail!("NVRTC was not found: {INSTALL}"),
            }
        };
        let loaded = file_of(&library).unwrap_or_else(|| path.clone());
        // NVRTC opens its builtins by name, which fails outside the loader's path unless they are open.
        let folder = path.parent().unwrap_or(path);
        let builtins = files(folder, "libnvrtc-builtins.so").iter().filter_map(open).collect();
        let beside = [folder.join("../include"), folder.join("../../cuda_runtime/include")];
        let includes =
            beside.into_iter().chain(toolchain.cuda_roots.iter().map(|root| root.join("include")));
        let includes =
            includes.filter(|folder| folder.join("cuda_fp16.h").is_file()).take(1).collect();
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the signature is nvrtc.h's, and both pointers are valid.
        unsafe { call!(library, nvrtcVersion(&mut major => *mut c_int, &mut minor => *mut c_int)) };
        let parts = files(loaded.parent().unwrap_or(folder), "libnvrtc-builtins.so");
        let parts: Vec<_> =
            parts.iter().chain([&loaded]).map(|file| cache::fingerprint(file)).collect();
        let identity = format!("nvrtc {major}.{minor} {loaded:?} {parts:?}");
        Ok(Self { library, identity, includes, _builtins: builtins })
    }

    fn compile(&self, source: &str, options: &[String], kernels: &[&str]) -> Result<Module> {
        let c_string = |text: &str| {
            CString::new(text).map_err(|_| Error::new("the CUDA source has a NUL byte"))
        };
        let (source, header) = (c_string(&with_prelude(source))?, c_string(STANDARD_HEADER)?);
        let options = options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
        let kernels = kernels.iter().map(|kernel| c_string(kernel)).collect::<Result<Vec<_>>>()?;
        let (names, headers) =
            (STANDARD_NAMES.map(CStr::as_ptr), STANDARD_NAMES.map(|_| header.as_ptr()));
        let mut program: Program = std::ptr::null_mut();
        // SAFETY: the signatures are nvrtc.h's. Every string outlives the program, which is destroyed
        // only after `finish` is done with it.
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
            for kernel in kernels {
                call!(self.library, nvrtcAddNameExpression(program => Program, kernel.as_ptr() => *const c_char));
            }
            let (count, options) = (options.len() as c_int, options.as_ptr());
            let status = call!(self.library, nvrtcCompileProgram(program => Program, count => c_int, options => Strings));
            let log = text(read!(nvrtcGetProgramLogSize, nvrtcGetProgramLog));
            if status != 0 {
                let lacks_headers = self.includes.is_empty() && log.contains("cuda_");
                let hint = "\nCUDA's headers were not found: install the Python package nvidia-cuda-runtime, or set CUDA_HOME";
                bail!(
                    "NVRTC could not build the kernel:\n{}{}",
                    log.trim_end(),
                    if lacks_headers { hint } else { "" }
                );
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

/// The file that the loader chose, for a library that may have been opened by name.
#[cfg(target_os = "linux")]
fn file_of(library: &Library) -> Option<PathBuf> {
    // SAFETY: the symbol is only used as an address. `Dl_info` is pointers, which may be null, and on
    // success its name is a string that lives as long as the library.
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

/// The files in a folder whose names start with `prefix`.
fn files(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}
