//! What is said in each clip, from text files.

use super::labels::Labels;
use super::named_files::FileIndex;
use crate::error::Result;
use crate::limits::MAX_TABLE_BYTES;
use crate::source::{File, last_part};

pub const TRANSCRIPT_COLUMNS: &[&str] = &["transcript", "transcription", "text", "sentence"];

fn read(file: &File) -> Result<String> {
    file.read_text(MAX_TABLE_BYTES)
        .map_err(|error| error.within(file.name()))
}

/// Each clip has a file of its own name, or a line that starts with its name, as in LibriSpeech and Kaldi. Or else a single
/// file has a line for each clip, in order.
pub fn of_texts(texts: &[&File], paths: &[&str]) -> Result<Labels> {
    let index = FileIndex::new(paths);
    let mut found = index
        .namesakes(texts)
        .into_iter()
        .map(|own| own.map(read).transpose())
        .collect::<Result<Vec<_>>>()?;
    for file in texts.iter().filter(|file| !index.has_namesake(file)) {
        let text = read(file)?;
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        let named = lines
            .iter()
            .map(|line| line.split_once([' ', '\t', '|']).unwrap_or((line, "")));
        for (name, words) in named {
            index
                .matches(name)
                .into_iter()
                .for_each(|(clip, _)| found[clip] = Some(words.into()));
        }
        if texts.len() == 1 && lines.len() == paths.len() && found.iter().all(Option::is_none) {
            return Ok(Labels::new(
                lines.into_iter().map(String::from),
                &format!("{}, for the clips in natural order", file.name()),
            ));
        }
    }
    let source = if let [only] = texts {
        only.name()
    } else {
        "the text files"
    };
    let transcript = |(words, path): (Option<String>, &&str)| {
        words.ok_or_else(|| {
            invalid!(
                "{source}: there is no transcript for {}. Add one, or remove that clip.",
                last_part(path)
            )
        })
    };
    Ok(Labels::new(
        found
            .into_iter()
            .zip(paths)
            .map(transcript)
            .collect::<Result<Vec<_>>>()?,
        source,
    ))
}
