//! Reading a file within a size limit, and decoding it as text.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

/// One mebibyte, in bytes.
pub const MIB: u64 = 1 << 20;

/// Reads a whole file. Errors leave naming it to the caller.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    ensure!(!metadata.is_dir(), "it is a directory, not a file");
    check_size(metadata.len(), limit)?;
    read_stream(File::open(path)?, limit)
}

/// Like [`read`], but `-` is standard input. Also returns what to call it.
pub fn read_input(path: &Path, limit: u64) -> (String, Result<Vec<u8>>) {
    if path == "-" {
        return ("stdin".into(), read_stream(std::io::stdin(), limit));
    }
    (crate::text::one_line(&path.to_string_lossy(), 1000).into_owned(), read(path, limit))
}

/// Reads a stream to its end, or stops as soon as it passes the limit.
pub fn read_stream(stream: impl Read, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(limit + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len() as u64, limit)?;
    Ok(bytes)
}

fn check_size(size: u64, limit: u64) -> Result<()> {
    ensure!(size <= limit, "it is larger than the limit of {} MiB", limit / MIB);
    Ok(())
}

/// Decodes UTF-8, or UTF-16 as PowerShell's `>` writes it, and drops byte order marks.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => decode_utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => decode_utf16(rest, u16::from_be_bytes)?,
        _ => decode_utf8(bytes)?.to_owned(),
    };
    // Files joined with `cat` keep their marks, each at the start of a line.
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

fn decode_utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|error| {
        let line = 1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
        anyhow!("line {line}: not valid UTF-8; save the file as UTF-8")
    })
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, rest) = bytes.as_chunks::<2>();
    ensure!(rest.is_empty(), "the UTF-16 text ends in the middle of a character");
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<_, _>>()
        .context("not valid UTF-16; save the file as UTF-8")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_at_the_limit_is_read_and_an_endless_one_is_refused() {
        assert_eq!(read_stream(std::io::repeat(0).take(MIB), MIB).unwrap().len() as u64, MIB);
        let error = read_stream(std::io::repeat(0), MIB).unwrap_err();
        assert_eq!(error.to_string(), "it is larger than the limit of 1 MiB");
    }

    #[test]
    fn utf16_of_either_byte_order_reads_like_utf8() {
        let units = || "\u{feff}name: café".encode_utf16();
        for bytes in [u16::to_le_bytes, u16::to_be_bytes].map(|order| units().flat_map(order)) {
            assert_eq!(decode(&bytes.collect::<Vec<_>>()).unwrap(), "name: café");
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        let error = decode(b"a: 1\nb: caf\xe9\n").unwrap_err();
        assert!(error.to_string().starts_with("line 2: not valid UTF-8"), "{error}");
    }
}
