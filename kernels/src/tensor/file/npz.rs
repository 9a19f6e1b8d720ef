//! NumPy's `.npz` format: a zip archive of `.npy` files.

use super::{PICKLED, choose, npy};
use crate::{Error, HostTensor, Result, bail, ensure};
use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive};
use std::io::{Read, Seek};

pub(super) fn read(file: impl Read + Seek, name: Option<&str>) -> Result<HostTensor> {
    let damaged = |error| Error::new(format_args!("the archive is truncated or damaged: {error}"));
    let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_seekable(file, &mut buffer).map_err(damaged)?;
    let (mut entries, mut members) = (archive.entries(&mut buffer), vec![]);
    while let Some(entry) = entries.next_entry().map_err(damaged)? {
        let path = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
        ensure!(!path.ends_with(".pkl"), "{PICKLED}");
        members.extend(
            path.strip_suffix(".npy")
                .map(|name| (name.to_owned(), entry.wayfinder(), entry.compression_method())),
        );
    }
    let chosen = choose(members.iter().map(|member| &*member.0).collect(), name)?;
    let &(_, place, method) =
        members.iter().find(|member| member.0 == chosen).expect("it was chosen from these");
    let entry = archive.get_entry(place).map_err(damaged)?;
    match method {
        CompressionMethod::STORE => npy::read(entry.verifying_reader(entry.reader())),
        CompressionMethod::DEFLATE => {
            npy::read(entry.verifying_reader(DeflateDecoder::new(entry.reader())))
        }
        other => bail!("it is compressed with {other:?}, and only deflate can be read"),
    }
}
