//! Finds log files, and reads them a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{bail, ensure};

use super::Formats;
use super::database::is_database;
use indicatif::ProgressBar;
use serde_json::value::RawValue;

pub const NO_LOGS: &str =
    "found no logs of an agent that trommel knows; name a .jsonl file or a folder that holds some";
const MAX_FOLDER_DEPTH: usize = 12;
/// A model's reply is far shorter. Longer lines hold pictures or tool output, and no usage.
const MAX_LINE_BYTES: usize = 16 << 20;
/// Months of one conversation come to less.
const MAX_DOCUMENT_BYTES: u64 = 1 << 30;
const BOM: &[u8] = "\u{feff}".as_bytes();
const BUFFER_BYTES: usize = 256 << 10;
const ENDINGS: [&str; 5] = [".jsonl", ".jsonl.gz", ".jsonl.zst", ".jsonl.zstd", ".jsonl.record"];

/// The logs under `paths` or, without any, in the folders where the agents keep theirs.
pub fn find(paths: &[PathBuf], formats: Formats<'_>) -> anyhow::Result<Vec<PathBuf>> {
    let home = etcetera::home_dir().unwrap_or_default();
    let usual = Vec::from_iter(formats.iter().flat_map(|(_, format)| (format.folders)(&home)));
    let mut files = Vec::new();
    for path in if paths.is_empty() { &usual[..] } else { paths } {
        match path.is_file() {
            true => files.push(path.clone()),
            false if path.is_dir() => walk(path, formats, MAX_FOLDER_DEPTH, &mut files),
            false if paths.is_empty() => {}
            false => bail!("there is no file or folder {}", path.display()),
        }
    }
    files.retain(|file| !paths.is_empty() || !is_json(file));
    files.sort();
    files.dedup();
    ensure!(!files.is_empty() || paths.is_empty(), "{NO_LOGS}");
    Ok(files)
}

fn walk(folder: &Path, formats: Formats<'_>, depth: usize, files: &mut Vec<PathBuf>) {
    for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let name = path.to_string_lossy().to_lowercase();
        if path.is_dir() && depth > 0 {
            walk(&path, formats, depth - 1, files);
        } else if ENDINGS.iter().any(|ending| name.ends_with(ending))
            || formats.iter().any(|(_, format)| format.database.as_ref().is_some_and(|it| it.names(&path)))
            || (is_json(&path) && !name.ends_with(".meta.json"))
        {
            files.push(path);
        }
    }
}

/// Such a file holds one document, such as a list of messages. No agent logs its usage in one.
pub fn is_json(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// A file's size, and when it was last changed.
pub type Stamp = Option<(u64, SystemTime)>;

pub fn stamp(file: &Path) -> Stamp {
    file.metadata().ok().and_then(|metadata| Some((metadata.len(), metadata.modified().ok()?)))
}

/// The file's text. `bar` advances by the bytes that are read from the disk.
fn open(file: &Path, bar: &ProgressBar) -> io::Result<Box<dyn Read>> {
    let reader = bar.wrap_read(File::open(file)?);
    Ok(match file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(reader)),
        Some("zst" | "zstd") => Box::new(zstd::Decoder::new(reader)?),
        _ => Box::new(reader),
    })
}

/// Gives `take` each row with the number of its line, and whether that is all of the row.
pub fn each_row(
    file: &Path,
    formats: Formats<'_>,
    bar: &ProgressBar,
    mut take: impl FnMut(usize, &[u8], bool),
) -> io::Result<()> {
    if let Some(database) = formats.iter().find_map(|(_, it)| it.database.as_ref()).filter(|_| is_database(file)) {
        bar.inc(super::size(file));
        return database.each_row(file, take).map_err(|error| io::Error::other(format!("{error:#}")));
    }
    if is_json(file) {
        let mut text = Vec::new();
        open(file, bar)?.take(MAX_DOCUMENT_BYTES).read_to_end(&mut text)?;
        if let Ok(document) = serde_json::from_slice::<&RawValue>(text.strip_prefix(BOM).unwrap_or(&text)) {
            let rows = serde_json::from_str(document.get()).unwrap_or(vec![document]);
            rows.into_iter().for_each(|row| take(1, row.get().as_bytes(), true));
            return Ok(());
        }
    }
    let (mut reader, mut line, mut number) = (BufReader::with_capacity(BUFFER_BYTES, open(file, bar)?), Vec::new(), 0);
    while reader.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? > 0 {
        number += 1;
        let text = line.strip_prefix(BOM).unwrap_or(&line).trim_ascii();
        if number == 1 && matches!(text, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(io::Error::other("it is in UTF-16; save it as UTF-8"));
        } else if line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
            take(number, text, false);
        } else if !text.is_empty() {
            take(number, text, true);
        }
        line.clear();
    }
    Ok(())
}
