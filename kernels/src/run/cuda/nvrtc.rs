//! Builds generated CUDA with NVRTC, which is quicker than nvcc and needs no GPU.
//!
//! The library is called directly, because cudarc's bindings cannot be told which file to load.
//! They open NVRTC by name, even if another copy is already open: with 12.9 opened by its path, as
//! for `PARITY_NVRTC`, and 13.0 on the loader's path, cudarc 0.19 silently uses 13.0.

use crate::run::Toolchain;
use crate::run::cache::{self, BuildInputs};
use crate::{Error, Result, bail, ensure};
use libloading::{Library, Symbol};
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
}

/// The user's NVRTC.
fn loaded(toolchain: &Toolchain) -> Result<&'static Nvrtc> {
    static LOADED: OnceLock<Result<Nvrtc>> = OnceLock::new();
    let load = || Nvrtc::load(toolchain.nvrtc.as_deref(), &toolchain.cuda_roots);
    LOADED.get_or_init(load).as_ref().map_err(Error::clone)
}

/// The PTX of generated source, from the NVRTC of the toolkit in `root` if that has one. It is the PTX
/// that [`build`] assembles for a card.
#[cfg(feature = "cuda-emulator")]
pub(super) fn ptx(text: &str, card: u32, root: &Path, toolchain: &Toolchain) -> Result<String> {
    static OF_TOOLKIT: OnceLock<Option<Nvrtc>> = OnceLock::new();
    let own = OF_TOOLKIT.get_or_init(|| Nvrtc::load(None, &[root.into()]).ok());
    let nvrtc = own.as_ref().map_or_else(|| loaded(toolchain), Ok)?;
    Ok(nvrtc.cached(text, &format!("compute_{card}"), toolchain)?.ptx)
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

/// Builds generated source for an architecture such as `sm_90`.
pub fn build(text: &str, architecture: &str, toolchain: &Toolchain) -> Result<Module> {
    loaded(toolchain)?.cached(text, architecture, toolchain)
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
    /// Loads the library that `chosen` names, or else that of one of the toolkits in `roots` or of the system.
    fn load(chosen: Option<&Path>, roots: &[PathBuf]) -> Result<Self> {
        const INSTALL: &str = "install the CUDA toolkit or the Python package nvidia-cuda-nvrtc, \
                               and name the folder of libnvrtc in PARITY_NVRTC";
        let in_folder = |folder: &Path| files(folder, "libnvrtc.so");
        let candidates: Vec<PathBuf> = match chosen {
            Some(path) if path.is_dir() => in_folder(path),
            Some(path) => vec![path.into()],
            None => {
                let folders = roots.iter().flat_map(|root| [root.join("lib64"), root.join("lib")]);
                let by_name =
                    ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"].map(PathBuf::from);
                folders.flat_map(|folder| in_folder(&folder)).chain(by_name).collect()
            }
        };
        // SAFETY: these are NVIDIA's libraries, which are designed to be loaded at run time.
        let open = |path: &PathBuf| unsafe { Library::new(path) }.ok();
        let Some((library, path)) = candidates.iter().find_map(|path| Some((open(path)?, path)))
        else {
            match chosen {
                Some(path) => bail!("NVRTC was not found at {}: {INSTALL}", path.display()),
                None => bail!("NVRTC was not found: {INSTALL}"),
            }
        };
        let loaded = file_of(&library).unwrap_or_else(|| path.clone());
        // NVRTC opens its builtins library by name. Outside the loader's search path, that only
        // works if the library is already open.
        let folder = path.parent().unwrap_or(path);
        let builtins = files(folder, "libnvrtc-builtins.so").iter().filter_map(open).collect();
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
        Ok(Self { library, identity, version, architectures, _builtins: builtins })
    }

    fn cached(&self, text: &str, architecture: &str, toolchain: &Toolchain) -> Result<Module> {
        let gpu = format!("--gpu-architecture={architecture}");
        // With line information a cubin keeps its PTX, so the emulator's driver can run it too.
        let options = [&gpu, "--std=c++17", "-lineinfo", "--ptxas-options=-v", "--fmad=false"];
        let key = format!("{}\n{options:?}\n{text}", self.identity);
        let entry = cache::fetch(toolchain, &key, |folder| {
            let Module { cubin, ptx, log } = self.compile(text, &options)?;
            // The cached file holds the module's parts, separated by NUL bytes. The cubin comes last,
            // since only it can contain NUL.
            cache::write(folder, cache::PRODUCT, [log.into(), ptx.into(), cubin].join(&0))?;
            Ok(BuildInputs::default())
        })?;
        let product = std::fs::read(&entry.path).map_err(Error::new)?;
        let mut parts = product.splitn(3, |&byte| byte == 0);
        let mut text = || String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        let (log, ptx) = (text(), text());
        Ok(Module { cubin: parts.next().unwrap_or_default().to_vec(), ptx, log })
    }

    fn compile(&self, source: &str, options: &[&str]) -> Result<Module> {
        let c_string = |text: &str| CString::new(text).map_err(Error::new);
        let source = c_string(source)?;
        let options = options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
        let mut program: Program = std::ptr::null_mut();
        // SAFETY: the signatures are nvrtc.h's. Every string outlives the program, which is
        // destroyed only after `finish` is done with it.
        unsafe {
            let status = call!(self.library, nvrtcCreateProgram(
                &mut program => *mut Program, source.as_ptr() => *const c_char, c"kernel.cu".as_ptr() => *const c_char,
                0 => c_int, std::ptr::null() => Strings, std::ptr::null() => Strings
            ));
            ensure!(status == 0, "NVRTC could not start (status {status})");
            let module = self.finish(program, &options);
            call!(self.library, nvrtcDestroyProgram(&mut program => *mut Program));
            module
        }
    }

    /// Compiles `program`, and reads back the results.
    ///
    /// # Safety
    /// `program` must be live and not yet compiled.
    unsafe fn finish(&self, program: Program, options: &[CString]) -> Result<Module> {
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
            let (count, options) = (options.len() as c_int, options.as_ptr());
            let status = call!(self.library, nvrtcCompileProgram(program => Program, count => c_int, options => Strings));
            let log = text(read!(nvrtcGetProgramLogSize, nvrtcGetProgramLog));
            if status != 0 {
                bail!("NVRTC could not build the kernel:\n{}", log.trim_end());
            }
            let ptx = text(read!(nvrtcGetPTXSize, nvrtcGetPTX));
            Ok(Module { cubin: read!(nvrtcGetCUBINSize, nvrtcGetCUBIN), ptx, log })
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
