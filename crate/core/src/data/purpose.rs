//! What a file among the data is for.

use super::file_kind::is_array;
use crate::source::File;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Arrays,
    Image,
    Clip,
    /// Texts, or the labels of images or clips.
    Table,
    /// A plain one: running text, an image's boxes, or a transcript.
    Text,
    /// An image's class for each pixel.
    Mask,
    /// How sound becomes features.
    Preprocessor,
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

fn is_clip(file: &File) -> bool {
    let is_wave =
        || file.starts_with(b"RIFF") && file.part(8, 4).is_ok_and(|mark| mark.starts_with(b"WAVE"));
    // The last three get a message that names the formats that are read.
    has_one_of(file, &["wav", "flac", "mp3", "ogg", "m4a"])
        || file.starts_with(b"fLaC")
        || is_wave()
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
        _ if name == "vocab.json" => Some(Purpose::Tokenizer),
        _ if has("paragraphs") || is_rows => Some(Purpose::Table),
        _ if has("feature_extractor_type") && has("sampling_rate") => Some(Purpose::Preprocessor),
        _ if is_coco(head) => Some(Purpose::Labels),
        _ => (has("id2label") || name.contains("class") || name.contains("label"))
            .then_some(Purpose::Classes),
    }
}

/// Its parts come in any order, and each may be long.
pub fn is_coco(head: &str) -> bool {
    let has = |key: &str| head.contains(&format!("\"{key}\""));
    let is_object = head.trim_start().starts_with('{');
    is_object
        && (has("images") && has("file_name")
            || has("annotations") && has("image_id")
            || has("categories") && has("id")
            || has("licenses"))
}

/// Those that come with a model or a data set, and hold no data.
const NOTES: &[&str] = &[
    "readme",
    "license",
    "licence",
    "notice",
    "requirements",
    "vocab",
    "merges",
    "notes",
];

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
        _ if name.starts_with("val") && is_numbered => Some(Purpose::Labels),
        _ => Some(Purpose::Text).filter(|_| !NOTES.iter().any(|note| name.starts_with(note))),
    }
}

impl DataFile {
    pub fn holds_samples(&self) -> bool {
        Purpose::SAMPLES.contains(&self.purpose)
    }

    /// Plain text does only with a tokenizer.
    pub fn may_hold_samples(&self) -> bool {
        self.holds_samples() || self.purpose == Purpose::Text
    }
}

impl Purpose {
    /// Those that can give samples, in the order in which they are preferred.
    pub(super) const SAMPLES: [Purpose; 4] = [
        Purpose::Arrays,
        Purpose::Image,
        Purpose::Clip,
        Purpose::Table,
    ];

    /// For a file that the user gave as input data, whatever its name.
    pub fn of_input(file: &File) -> Purpose {
        match () {
            _ if is_image(file) => Purpose::Image,
            _ if is_clip(file) => Purpose::Clip,
            _ if file.has_extension("json") => of_json(file.name(), &file.head())
                .filter(|&purpose| purpose != Purpose::Classes || file.head().contains("id2label"))
                .unwrap_or(Purpose::Table),
            _ if has_one_of(file, TABLE_EXTENSIONS) => Purpose::Table,
            _ => Purpose::Arrays,
        }
    }

    /// For a file in a folder that the user gave as labels.
    pub fn of_label(file: &File) -> Option<Purpose> {
        match Purpose::guess(file)? {
            Purpose::Image => Some(Purpose::Mask),
            purpose => matches!(purpose, Purpose::Text | Purpose::Classes).then_some(purpose),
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
            _ if is_clip(file) => Some(Purpose::Clip),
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
