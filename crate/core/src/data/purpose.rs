//! What a file among the data is for.

use super::file_kind::is_array;
use crate::source::File;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Arrays,
    Image,
    /// Texts, or the labels of images.
    Table,
    Labels,
    /// The names of classes, in the model's order.
    Classes,
    Tokenizer,
    /// It came with the others, and is only named as unused.
    Other,
}

#[derive(Clone)]
pub struct DataFile {
    pub file: File,
    /// The input that the user says it feeds.
    pub input: Option<String>,
    pub purpose: Purpose,
    /// The user named it for this purpose, so it is an error if it cannot serve.
    pub stated: bool,
}

fn has_one_of(file: &File, extensions: &[&str]) -> bool {
    extensions
        .iter()
        .any(|extension| file.has_extension(extension))
}

const TABLE_EXTENSIONS: &[&str] = &["csv", "tsv", "jsonl", "ndjson"];

fn is_image(file: &File) -> bool {
    let marks: [&[u8]; 4] = [b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*"];
    let is_marked = || {
        marks.iter().any(|mark| file.starts_with(mark))
            || file.part(8, 4).is_ok_and(|mark| mark.starts_with(b"WEBP"))
    };
    has_one_of(file, &["jpg", "jpeg", "png", "webp", "bmp", "tif", "tiff"])
        || is_marked() && !is_array(file)
}

fn of_json(name: &str, head: &str) -> Option<Purpose> {
    let has = |key: &str| head.contains(&format!("\"{key}\""));
    let is_rows = head
        .trim_start()
        .strip_prefix('[')
        .is_some_and(|rest| rest.trim_start().starts_with('{'));
    match () {
        _ if has("quantscope_recipe") || has("float_model") => None,
        _ if has("added_tokens") && has("truncation") => Some(Purpose::Tokenizer),
        _ if has("paragraphs") || is_rows => Some(Purpose::Table),
        _ => (has("id2label") || name.contains("class") || name.contains("label"))
            .then_some(Purpose::Classes),
    }
}

/// `labels.txt` is as often the names of the classes as the class of each sample, which ends its line as a number.
fn of_text(name: &str, head: &str) -> Option<Purpose> {
    let ends_in_number = |line: &str| {
        line.rsplit([' ', '\t', ','])
            .next()
            .is_some_and(|last| last.parse::<f64>().is_ok())
    };
    let is_numbered = head
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .take(20)
        .all(ends_in_number);
    match () {
        _ if name.contains("class") || name.contains("synset") => Some(Purpose::Classes),
        _ if name.contains("label") => Some(if is_numbered {
            Purpose::Labels
        } else {
            Purpose::Classes
        }),
        _ => (name.starts_with("val") && is_numbered).then_some(Purpose::Labels),
    }
}

impl DataFile {
    pub fn holds_samples(&self) -> bool {
        Purpose::SAMPLES.contains(&self.purpose)
    }
}

impl Purpose {
    /// Those that can give samples, in the order in which they are preferred.
    pub(super) const SAMPLES: [Purpose; 3] = [Purpose::Arrays, Purpose::Image, Purpose::Table];

    /// For a file that the user gave as input data, whatever its name.
    pub fn of_input(file: &File) -> Purpose {
        match () {
            _ if is_image(file) => Purpose::Image,
            _ if file.has_extension("json") => of_json("", &file.head()).unwrap_or(Purpose::Table),
            _ if has_one_of(file, TABLE_EXTENSIONS) => Purpose::Table,
            _ => Purpose::Arrays,
        }
    }

    /// For a file that came with a folder or a drop.
    pub fn guess(file: &File) -> Option<Purpose> {
        let name = file.name().to_lowercase();
        let unless_labels = |purpose: Purpose| {
            Some(if name.starts_with("label") {
                Purpose::Labels
            } else {
                purpose
            })
        };
        match () {
            _ if name.starts_with('.') => None,
            _ if is_image(file) => Some(Purpose::Image),
            _ if name.starts_with("output_") => None,
            _ if is_array(file) => unless_labels(Purpose::Arrays),
            _ if has_one_of(file, TABLE_EXTENSIONS) => Some(Purpose::Table)
                .filter(|_| !name.ends_with(".quantscope.csv"))
                .and_then(unless_labels),
            _ if file.has_extension("json") => of_json(&name, &file.head()),
            _ if !file.has_extension("txt") => None,
            _ if name.contains("list")
                && !name.starts_with("label")
                && !name.starts_with("class") =>
            {
                Some(Purpose::Arrays)
            }
            _ => of_text(&name, &file.head()),
        }
    }
}
