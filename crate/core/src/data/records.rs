//! The texts, labels and answers in a table or a SQuAD file.

use super::labels::LABEL_COLUMNS;
use super::options::{DataOptions, TaskKind};
use super::table::{Row, Table, same_name};
use crate::error::Result;
use crate::limits::MAX_TABLE_BYTES;
use crate::source::File;
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;

const QA_COLUMNS: &[&str] = &["question", "context"];
/// What the columns of texts are called, in the order in which they are looked for.
const TEXT_COLUMNS: &[&[&str]] = &[
    QA_COLUMNS,
    &["sentence1", "sentence2"],
    &["text1", "text2"],
    &["text_a", "text_b"],
    &["text", "text_pair"],
    &["premise", "hypothesis"],
    &["question1", "question2"],
    &["question", "sentence"],
    &["question", "passage"],
    &["query", "passage"],
    &["text"],
    &["sentence"],
    &["review"],
    &["content"],
    &["prompt"],
    &["input"],
    &["query"],
    &["question"],
];

pub struct Record {
    /// A question's id, or a line of the file.
    pub name: String,
    pub first: String,
    pub second: Option<Arc<str>>,
    pub label: Option<String>,
    /// Empty for a question that its passage does not answer.
    pub answers: Option<Vec<String>>,
}

pub struct Records {
    pub records: Vec<Record>,
    /// Each is a question and then its passage.
    pub are_questions: bool,
    /// The columns that were used.
    pub described: String,
}

#[derive(Deserialize)]
struct Squad {
    data: Vec<Article>,
}

#[derive(Deserialize)]
struct Article {
    paragraphs: Vec<Paragraph>,
}

#[derive(Deserialize)]
struct Paragraph {
    context: String,
    qas: Vec<Question>,
}

#[derive(Deserialize)]
struct Question {
    #[serde(default)]
    id: Value,
    question: String,
    answers: Option<Value>,
    #[serde(default)]
    is_impossible: bool,
}

/// From a string, SQuAD's `[{"text": …}]`, Hugging Face's `{"text": […]}`, or a list of strings.
fn answers_in(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(answers) => answers.iter().flat_map(answers_in).collect(),
        Value::Object(answer) => answer.get("text").map_or(Vec::new(), answers_in),
        number => vec![number.to_string()],
    }
}

fn from_squad(json: &str) -> Result<Records> {
    let squad: Squad = serde_json::from_str(json)
        .map_err(|error| invalid!("it is not in SQuAD's form: {error}"))?;
    let mut records = Vec::new();
    for Paragraph { context, qas } in squad
        .data
        .into_iter()
        .flat_map(|article| article.paragraphs)
    {
        let context: Arc<str> = context.into();
        for Question {
            id,
            question,
            answers,
            is_impossible,
        } in qas
        {
            records.push(Record {
                name: answers_in(&id)
                    .pop()
                    .unwrap_or(format!("question {}", records.len() + 1)),
                first: question.trim().into(),
                second: Some(context.clone()),
                label: None,
                answers: if is_impossible {
                    Some(Vec::new())
                } else {
                    answers.as_ref().map(answers_in)
                },
            });
        }
    }
    Ok(Records {
        records,
        are_questions: true,
        described: "SQuAD questions".into(),
    })
}

fn text_columns(header: &Row, stated: Option<&[String]>) -> Option<Vec<usize>> {
    match stated {
        Some(names) => names.iter().map(|name| header.find(&[name])).collect(),
        None => TEXT_COLUMNS
            .iter()
            .find_map(|names| names.iter().map(|name| header.find(&[name])).collect()),
    }
}

fn from_table(file: &File, options: &DataOptions) -> Result<Records> {
    let stated = options.text.columns.as_deref();
    ensure!(
        stated.is_none_or(|names| matches!(names.len(), 1 | 2)),
        "one text column is needed, or two for a pair"
    );
    let is_header = |row: &Row| text_columns(row, stated).is_some();
    let widest = |table: &Table| table.rows.first().map_or(0, |row| row.cells.len());
    let table = Table::read(file, |table| {
        table
            .header(is_header)
            .map_or(widest(table), |header| 1000 + header.cells.len())
    })?;
    let Some((header, columns)) = table
        .header(is_header)
        .and_then(|header| Some((header, text_columns(header, stated)?)))
    else {
        let first: Vec<String> = table
            .rows
            .iter()
            .take(1)
            .flat_map(|row| &row.cells)
            .take(12)
            .map(|cell| cell.chars().take(40).collect())
            .collect();
        let wanted = stated.map_or("a column of texts, such as \"text\"".into(), |names| {
            format!("{names:?}")
        });
        return Err(invalid!(
            "no header names {wanted}; it starts with {first:?}. Add a header, or state which column holds the text."
        ));
    };
    let label_column = match &options.text.label_column {
        Some(name) => Some(
            header
                .find(&[name])
                .ok_or_else(|| invalid!("it has no column \"{name}\", only {:?}", header.cells))?,
        ),
        None => header.find(LABEL_COLUMNS),
    };
    let is_named_so = columns.len() == 2
        && columns
            .iter()
            .zip(QA_COLUMNS)
            .all(|(&column, name)| same_name(header.cell(column), name));
    let are_questions = options.task == TaskKind::Qa && columns.len() == 2
        || options.task == TaskKind::Auto && is_named_so;
    let answer_column = label_column
        .filter(|_| options.text.label_column.is_some())
        .or(header.find(&["answers", "answer", "answer_text"]));
    let (label_column, answer_column) = if are_questions {
        (None, answer_column)
    } else {
        (label_column, None)
    };
    let used: Vec<usize> = columns
        .iter()
        .copied()
        .chain(label_column)
        .chain(answer_column)
        .collect();
    if let Some(&column) = used.iter().find(|&&column| {
        header
            .cells
            .iter()
            .filter(|cell| same_name(cell, header.cell(column)))
            .count()
            > 1
    }) {
        return Err(invalid!(
            "two columns are called \"{}\". Rename one.",
            header.cell(column)
        ));
    }
    let rows = table.below(header).collect::<Result<Vec<_>>>()?;
    let label_column =
        label_column.filter(|&column| rows.iter().any(|row| !row.cell(column).is_empty()));
    let record = |row: &&Row| {
        let filled = |column: usize| {
            ensure!(
                !row.cell(column).is_empty(),
                "line {} has nothing under \"{}\". Fill it in, or remove the line.",
                row.line,
                header.cell(column)
            );
            Ok(row.cell(column).to_string())
        };
        let answers = |cell: &str| match serde_json::from_str(cell) {
            Ok(nested @ (Value::Array(_) | Value::Object(_))) => Ok(answers_in(&nested)),
            _ if cell.starts_with("{'") || cell.starts_with("['") || cell.starts_with("[{'") => {
                Err(invalid!(
                    "line {} has its answers as Python prints them. Save the table as JSON Lines.",
                    row.line
                ))
            }
            _ => Ok(Vec::from_iter((!cell.is_empty()).then(|| cell.into()))),
        };
        Ok(Record {
            name: format!("line {}", row.line),
            first: filled(columns[0])?,
            second: columns
                .get(1)
                .map(|&column| filled(column).map(Arc::from))
                .transpose()?,
            label: label_column.map(filled).transpose()?,
            answers: answer_column
                .map(|column| answers(row.cell(column)))
                .transpose()?,
        })
    };
    let names: Vec<&str> = columns.iter().map(|&column| header.cell(column)).collect();
    Ok(Records {
        records: rows.iter().map(record).collect::<Result<_>>()?,
        are_questions,
        described: format!("column {}", names.join(" and ")),
    })
}

impl Records {
    /// One for each line that is not blank.
    pub fn of_lines(file: &File) -> Result<Records> {
        let text = file.read_text(MAX_TABLE_BYTES)?;
        let record = |(line, number): (&str, usize)| Record {
            name: format!("line {number}"),
            first: line.into(),
            second: None,
            label: None,
            answers: None,
        };
        let lines = text
            .lines()
            .map(str::trim)
            .zip(1..)
            .filter(|(line, _)| !line.is_empty());
        let records = Vec::from_iter(lines.map(record));
        ensure!(!records.is_empty(), "it holds no texts");
        Ok(Records {
            records,
            are_questions: false,
            described: "the lines".into(),
        })
    }

    pub fn read(file: &File, options: &DataOptions) -> Result<Records> {
        let json = if file.has_extension("json") {
            file.read_text(MAX_TABLE_BYTES)?
        } else {
            String::new()
        };
        let mut read = if json.contains("\"paragraphs\"") {
            from_squad(&json)?
        } else {
            from_table(file, options)?
        };
        ensure!(!read.records.is_empty(), "it holds no texts");
        // Test sets have the field, and nothing in it.
        if read
            .records
            .iter()
            .all(|record| record.answers.as_ref().is_none_or(Vec::is_empty))
        {
            read.records
                .iter_mut()
                .for_each(|record| record.answers = None);
        } else if let Some(record) = read.records.iter().find(|record| record.answers.is_none()) {
            return Err(invalid!(
                "{} has no answers, though other questions do",
                record.name
            ));
        }
        Ok(read)
    }
}
