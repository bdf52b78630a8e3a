//! Works out the task from the data and the model's outputs, unless the user has stated it.

use super::classes::Classifier;
use super::{Judge, Kind};
use crate::align::Skeleton;
use crate::choice::Choice;
use crate::data::{DataKind, Dataset, TaskKind};
use crate::error::Result;

struct Output<'a> {
    index: usize,
    name: String,
    shape: &'a [usize],
}

impl Output<'_> {
    fn mentions(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.name.contains(word))
    }

    /// One vector for each row of the batch.
    fn is_vectors(&self) -> bool {
        matches!(self.shape, [(1..), (2..), rest @ ..] if rest.iter().all(|&size| size == 1))
    }
}

const CLASS_WORDS: &[&str] = &["logit", "prob", "class", "score", "softmax", "pred"];
const EMBEDDING_WORDS: &[&str] = &["embed", "hidden", "pool", "feat"];

/// The outputs that a task of this kind would be read from.
fn outputs_for<'a>(
    kind: TaskKind,
    outputs: &'a [Output<'a>],
    rows: usize,
) -> Option<Vec<&'a Output<'a>>> {
    let batched = || {
        outputs
            .iter()
            .filter(move |output| output.shape.first() == Some(&rows))
    };
    let vectors = || batched().filter(|output| output.is_vectors());
    match kind {
        TaskKind::Classification => vectors()
            .find(|output| output.mentions(CLASS_WORDS))
            .or(vectors().next())
            .map(|output| vec![output]),
        TaskKind::Qa => {
            let named = |word: &str| vectors().find(|output| output.name.contains(word));
            let pair = named("start")
                .zip(named("end"))
                .or(vectors().next().zip(vectors().nth(1)));
            let joined = batched().find(|output| matches!(output.shape, [_, (2..), 2]));
            pair.filter(|(start, end)| start.shape == end.shape)
                .map(|(start, end)| vec![start, end])
                .or(joined.map(|both| vec![both]))
        }
        TaskKind::Embedding => {
            let tokens = batched().find(|output| matches!(output.shape, [_, (1..), (2..)]));
            vectors()
                .find(|output| output.mentions(&["embed"]))
                .or(tokens)
                .or(vectors().next())
                .map(|output| vec![output])
        }
        TaskKind::Auto | TaskKind::None => Some(outputs.iter().collect()),
    }
}

fn guess(dataset: &Dataset, outputs: &[Output], rows: usize) -> TaskKind {
    let all_mention = |kind: TaskKind, words: &[&str]| {
        outputs_for(kind, outputs, rows)
            .map(|found| found.iter().all(|output| output.mentions(words)))
    };
    let has_labels = dataset.labels.as_ref().is_some_and(|labels| labels.stated);
    let is_embedding = all_mention(TaskKind::Embedding, EMBEDDING_WORDS) == Some(true);
    match all_mention(TaskKind::Classification, CLASS_WORDS) {
        _ if dataset.origin == DataKind::Questions
            || all_mention(TaskKind::Qa, &["start", "end"]) == Some(true) =>
        {
            TaskKind::Qa
        }
        _ if has_labels => TaskKind::Classification,
        Some(true) => TaskKind::Classification,
        _ if is_embedding => TaskKind::Embedding,
        Some(false) if outputs.len() == 1 || dataset.labels.is_some() => TaskKind::Classification,
        _ => TaskKind::None,
    }
}

impl Judge {
    /// `compared` says which of the float model's outputs have a counterpart, and `dumped` which a dump has.
    /// Random inputs have no task.
    pub fn new(
        float: &Skeleton,
        compared: &[bool],
        dumped: &[Option<usize>],
        dataset: &Dataset,
    ) -> Result<Option<Judge>> {
        let graph = float.graph;
        // Its rows need not be the same in two models.
        let is_selection = |value: usize| {
            float.signal_of[value].is_some_and(|signal| float.signals[signal].reordered)
        };
        let output = |(index, &value): (usize, &usize)| {
            let facts = float.probe.facts[value]
                .as_ref()
                .filter(|_| compared[index] && float.is_real(value) && !is_selection(value))?;
            Some(Output {
                index,
                name: graph.name(value).to_lowercase(),
                shape: &facts.shape,
            })
        };
        let outputs: Vec<Output> = graph
            .outputs
            .iter()
            .enumerate()
            .filter_map(output)
            .collect();
        let is_asked_for = dataset.labels.as_ref().is_some_and(|labels| labels.stated);
        if dataset.is_random() || outputs.is_empty() && !is_asked_for {
            return Ok(None);
        }
        let rows = float
            .probe
            .inputs
            .first()
            .and_then(|input| input.shape().first().copied())
            .unwrap_or(1);
        // An image with no batch axis still gives one row.
        let rows = if outputs
            .iter()
            .all(|output| output.shape.first() == Some(&1))
        {
            1
        } else {
            rows
        };
        let kind = if dataset.task == TaskKind::Auto {
            guess(dataset, &outputs, rows)
        } else {
            dataset.task
        };
        let Some(used) = outputs_for(kind, &outputs, rows) else {
            let listed: Vec<String> = outputs
                .iter()
                .map(|output| {
                    format!(
                        "{} {:?}",
                        graph.name(graph.outputs[output.index]),
                        output.shape
                    )
                })
                .collect();
            return Err(invalid!(
                "no output of the model has the shape for the task {}: {}. State another task, or none.",
                kind.key(),
                listed.join(", ")
            ));
        };
        let is_token_mask = |input: &usize| {
            let name = graph.name(graph.inputs[*input]).to_lowercase();
            name.contains("mask")
                && used[0].shape.get(..2) == Some(float.probe.inputs[*input].shape())
        };
        let mask = (0..graph.inputs.len())
            .find(is_token_mask)
            .filter(|_| matches!(kind, TaskKind::Qa | TaskKind::Embedding));
        let (kind, labels) = match kind {
            TaskKind::Classification => {
                let (classifier, labels) = Classifier::new(dataset, used[0].shape[1], rows)?;
                (Kind::Classes(classifier), labels)
            }
            TaskKind::Qa => {
                let has_answers = dataset.items(0, rows)?.iter().any(|item| {
                    item.window
                        .as_ref()
                        .is_some_and(|window| window.answers.is_some())
                });
                (
                    Kind::Spans { has_answers },
                    if has_answers {
                        String::new()
                    } else {
                        "No answers were given.".into()
                    },
                )
            }
            TaskKind::Embedding if used[0].is_vectors() => (Kind::Embedding, String::new()),
            TaskKind::Embedding => (
                Kind::Embedding,
                format!(
                    "Each is the mean of its {}tokens.",
                    if mask.is_some() { "unmasked " } else { "" }
                ),
            ),
            TaskKind::Auto | TaskKind::None => (Kind::Unknown, String::new()),
        };
        Ok(Some(Judge {
            has_device: !matches!(kind, Kind::Unknown)
                && used
                    .iter()
                    .all(|output| dumped.get(output.index).is_some_and(Option::is_some)),
            names: used
                .iter()
                .map(|output| graph.name(graph.outputs[output.index]).into())
                .collect(),
            outputs: used.iter().map(|output| output.index).collect(),
            kind,
            mask,
            labels,
        }))
    }
}
