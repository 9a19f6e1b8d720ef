//! Reads the sections and the symbols of a 64-bit little-endian ELF file, such as a cubin.

use crate::memory::little_endian;
use std::ffi::CStr;
use std::ops::Range;

pub const MAGIC: &[u8] = b"\x7fELF";

/// The little-endian number in these bytes, or 0 if they are out of range.
pub fn field(bytes: &[u8], offset: usize, size: usize) -> usize {
    bytes.get(offset..offset + size).map_or(0, |bytes| little_endian(bytes) as usize)
}

/// An ELF file, as a function that reads a range of its bytes.
pub struct Elf<R>(pub R);

impl<R: Fn(Range<usize>) -> Option<Vec<u8>>> Elf<R> {
    /// The contents of the section with this name.
    pub fn section(&self, name: &str) -> Option<Vec<u8>> {
        self.0(self.find(name)?)
    }

    /// Where the section with this name is.
    pub fn find(&self, name: &str) -> Option<Range<usize>> {
        const SECTION_HEADER: usize = 64;
        let header = self.0(0..64).filter(|header| header.starts_with(MAGIC))?;
        let (start, count, of_names) =
            (field(&header, 40, 8), field(&header, 60, 2), field(&header, 62, 2));
        let table = self.0(start..start + count * SECTION_HEADER)?;
        let place = |entry: &[u8]| field(entry, 24, 8)..field(entry, 24, 8) + field(entry, 32, 8);
        let names = self.0(place(table.chunks(SECTION_HEADER).nth(of_names)?))?;
        table
            .chunks(SECTION_HEADER)
            .find(|entry| string(&names, field(entry, 0, 4)) == name)
            .map(place)
    }

    /// The name and the addresses of each function that the file defines, unless it is stripped.
    pub fn functions(&self) -> Option<Vec<(String, Range<usize>)>> {
        const SYMBOL: usize = 24;
        const FUNCTION: usize = 2;
        let (symbols, names) = (self.section(".symtab")?, self.section(".strtab")?);
        let is_defined =
            |entry: &&[u8]| field(entry, 4, 1) & 0xf == FUNCTION && field(entry, 6, 2) != 0;
        let function = |entry: &[u8]| {
            let start = field(entry, 8, 8);
            (string(&names, field(entry, 0, 4)).into(), start..start + field(entry, 16, 8))
        };
        Some(symbols.chunks(SYMBOL).filter(is_defined).map(function).collect())
    }
}

fn string(table: &[u8], offset: usize) -> &str {
    table
        .get(offset..)
        .and_then(|rest| CStr::from_bytes_until_nul(rest).ok()?.to_str().ok())
        .unwrap_or("")
}
