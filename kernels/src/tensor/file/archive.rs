//! Zip archives, which `.npz` and `torch.save` both use.

use super::FileVersion;
use crate::{Error, Result, bail};
use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder};
use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::rc::Rc;

pub(super) struct Archive<R> {
    zip: ZipArchive<R>,
    /// The members by their paths.
    members: Rc<BTreeMap<String, ArchiveMember>>,
}

struct ArchiveMember {
    place: ZipArchiveEntryWayfinder,
    method: CompressionMethod,
    /// `torch.save` can be told to skip checksums, and then writes a checksum of 0.
    has_checksum: bool,
}

fn damaged(error: rawzip::Error) -> Error {
    Error::new(format_args!("the archive is truncated or damaged: {error}"))
}

/// Reads the list of an archive's members.
pub(super) fn open(
    file: impl Read + Seek,
    version: &FileVersion,
) -> Result<Archive<impl ReaderAt>> {
    let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
    let zip = ZipArchive::from_seekable(file, &mut buffer).map_err(damaged)?;
    let members = version.parsed(|| {
        let (mut entries, mut members) = (zip.entries(&mut buffer), BTreeMap::new());
        while let Some(entry) = entries.next_entry().map_err(damaged)? {
            let path = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
            members.entry(path).or_insert(ArchiveMember {
                place: entry.wayfinder(),
                method: entry.compression_method(),
                has_checksum: entry.crc32() != 0,
            });
        }
        Ok(members)
    })?;
    Ok(Archive { zip, members })
}

impl<R: ReaderAt> Archive<R> {
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }

    pub fn has(&self, path: &str) -> bool {
        self.members.contains_key(path)
    }

    /// The contents of a member. Its checksum is verified when the reader gets to the end.
    pub fn member(&self, path: &str) -> Result<Box<dyn Read + '_>> {
        let Some(member) = self.members.get(path) else {
            bail!("the archive is damaged: it lacks {path:?}");
        };
        let entry = self.zip.get_entry(member.place).map_err(damaged)?;
        let contents: Box<dyn Read> = match member.method {
            CompressionMethod::STORE => Box::new(entry.reader()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
            other => bail!("it is compressed with {other:?}, and only deflate can be read"),
        };
        Ok(if member.has_checksum { Box::new(entry.verifying_reader(contents)) } else { contents })
    }
}
