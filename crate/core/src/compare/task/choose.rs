//! Works out the task from the data and the model's outputs, unless the user has stated it.

use super::classes::Classifier;
use super::detection::Detector;
use super::language::LanguageModel;
use super::segmentation::Segmenter;
use super::speech::Recognizer;
use super::{Judge, Kind};
use crate::align::Skeleton;
use crate::choice::Choice;
use crate::data::{DataKind, Dataset, TaskKind};
use crate::error::Result;
use crate::exec::Run;
use crate::graph::{Primitive, Role, Unary};
use crate::tensor::Tensor;

pub struct Output<'a> {
    pub index: usize,
    name: String,
    pub shape: &'a [usize],
    pub is_real: bool,
    /// Its rows need not be the same in two models.
    pub is_selection: bool,
}

/// What an output's last operator does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Softmax,
    /// A sigmoid or the like.
    Bounded,
    Linear,
}

/// What a task is worked out from.
pub struct Setting<'a> {
    pub float: &'a Skeleton<'a>,
    pub dataset: &'a Dataset,
    /// Those that are judged, and that both models have.
    pub outputs: Vec<Output<'a>>,
    pub is_stated: bool,
    /// In a sample's batch.
    pub(super) rows: usize,
}

pub struct Chosen {
    pub(super) kind: Kind,
    pub(super) outputs: Vec<usize>,
    /// How the labels were read, or why none were used.
    note: String,
}

impl Chosen {
    pub(super) fn new(kind: Kind, outputs: &[&Output], note: String) -> Chosen {
        Chosen {
            kind,
            outputs: outputs.iter().map(|output| output.index).collect(),
            note,
        }
    }
}

impl Output<'_> {
    pub fn mentions(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.name.contains(word))
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.split(' ').any(|own| own == name)
    }

    /// One vector for each row of the batch.
    fn is_vectors(&self) -> bool {
        matches!(self.shape, [(1..), (2..), rest @ ..] if rest.iter().all(|&size| size == 1))
    }
}

const CLASS_WORDS: &[&str] = &["logit", "prob", "class", "score", "softmax", "pred"];
pub const EMBEDDING_WORDS: &[&str] = &["embed", "hidden", "pool", "feat"];

/// The outputs that a task of this kind would be read from.
fn outputs_for<'a>(
    kind: TaskKind,
    outputs: &[&'a Output<'a>],
    rows: usize,
) -> Option<Vec<&'a Output<'a>>> {
    let batched = || {
        outputs
            .iter()
            .copied()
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
        _ => Some(outputs.into()),
    }
}

fn guess(dataset: &Dataset, outputs: &[&Output], rows: usize) -> TaskKind {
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

impl<'a> Setting<'a> {
    /// The outputs of real numbers that keep their places.
    pub fn numbers(&self) -> impl Iterator<Item = &Output<'a>> + Clone {
        self.outputs
            .iter()
            .filter(|output| output.is_real && !output.is_selection)
    }

    /// The height and the width of the input that is an image.
    pub fn image_size(&self) -> Option<[usize; 2]> {
        self.float
            .probe
            .inputs
            .iter()
            .find_map(|input| match *input.shape() {
                [_, 1 | 3, height @ (5..), width @ (5..)]
                | [_, height @ (5..), width @ (5..), 1 | 3] => Some([height, width]),
                [3, height @ (5..), width @ (5..)] | [height @ (5..), width @ (5..), 3] => {
                    Some([height, width])
                }
                _ => None,
            })
    }

    /// The float model's values, on the first sample unless other inputs are given.
    pub fn run(&self, outputs: &[&Output], inputs: Option<Vec<Tensor>>) -> Result<Vec<Tensor>> {
        let graph = self.float.graph;
        let values = Vec::from_iter(outputs.iter().map(|output| graph.outputs[output.index]));
        let mut run = Run::new(
            graph,
            inputs.unwrap_or_else(|| self.float.probe.inputs.clone()),
            &values,
        )?;
        values
            .iter()
            .map(|&value| graph.decoded(value, run.take(value)?).real())
            .collect()
    }

    pub fn ending(&self, output: &Output) -> Ending {
        let graph = self.float.graph;
        let producers =
            std::iter::successors(graph.producer(graph.outputs[output.index]), |node| {
                graph.producer(node.operand(0)?)
            });
        let passes_on = |role: Role| {
            role.only_moves()
                || matches!(
                    role,
                    Role::Cast | Role::Quantize | Role::Dequantize | Role::Pool
                )
        };
        let last = producers.into_iter().find(|node| !passes_on(node.role));
        let ending = |step: &Primitive| match step {
            Primitive::Softmax { log: false, .. } | Primitive::IntegerSoftmax(..) => {
                Some(Ending::Softmax)
            }
            Primitive::Unary(Unary::Sigmoid | Unary::Tanh) => Some(Ending::Bounded),
            _ => None,
        };
        last.and_then(|node| node.primitives().find_map(ending))
            .unwrap_or(Ending::Linear)
    }

    /// Classification, questions, embeddings, or no task.
    fn of_vectors(&self, kind: TaskKind) -> Result<Option<Chosen>> {
        let (dataset, numbers) = (self.dataset, Vec::from_iter(self.numbers()));
        let Some(used) = outputs_for(kind, &numbers, self.rows) else {
            return Ok(None);
        };
        let (kind, note) = match kind {
            TaskKind::Classification => {
                let (classifier, labels) = Classifier::new(dataset, used[0].shape[1], self.rows)?;
                let ending = self.ending(used[0]);
                // Any vector is taken for classes, but only these are known to be.
                let is_certain = self.is_stated
                    || classifier.metrics()[0].needs_labels()
                    || used[0].mentions(CLASS_WORDS)
                    || ending == Ending::Softmax;
                (
                    Kind::Classes(classifier, is_certain.then_some(ending)),
                    labels,
                )
            }
            TaskKind::Qa => {
                let items = dataset.items(0, self.rows)?;
                let has_answers = items.iter().any(|item| {
                    item.window
                        .as_ref()
                        .is_some_and(|window| window.answers.is_some())
                });
                (
                    Kind::Spans { has_answers },
                    if has_answers {
                        ""
                    } else {
                        "No answers were given."
                    }
                    .into(),
                )
            }
            TaskKind::Embedding => {
                let pooling = match self.token_mask(used[0].shape) {
                    _ if used[0].is_vectors() => "",
                    _ if dataset.origin == DataKind::Clips => {
                        "Each is the mean of its frames. For a word error rate, give its decoder and tokenizer."
                    }
                    Some(_) => "Each is the mean of its unmasked tokens.",
                    None => "Each is the mean of its tokens.",
                };
                (Kind::Embedding, pooling.into())
            }
            _ => (Kind::Unknown, String::new()),
        };
        Ok(Some(Chosen::new(kind, &used, note)))
    }

    /// The input that says which tokens count, for an output of this shape.
    fn token_mask(&self, shape: &[usize]) -> Option<usize> {
        let graph = self.float.graph;
        (0..graph.inputs.len()).find(|&input| {
            graph
                .name(graph.inputs[input])
                .to_lowercase()
                .contains("mask")
                && shape.get(..2) == Some(self.float.probe.inputs[input].shape())
        })
    }

    fn misfit(&self, kind: TaskKind) -> crate::error::Error {
        let graph = self.float.graph;
        let listed = self.outputs.iter().map(|output| {
            format!(
                "{} {:?}",
                graph.name(graph.outputs[output.index]),
                output.shape
            )
        });
        let needs = match kind {
            TaskKind::LanguageModel => {
                " It needs token ids, and logits of [batch, tokens, vocabulary]."
            }
            TaskKind::Detection => {
                " It needs an image, and YOLO's raw head, DETR's logits and boxes, or boxes, scores and classes after NMS."
            }
            TaskKind::Segmentation => " It needs an image, and a map of scores or of classes.",
            TaskKind::Speech => {
                " It needs CTC logits of [batch, frames, vocabulary], or an encoder's output with its decoder."
            }
            _ => "",
        };
        invalid!(
            "no output of the model has the shape for the task {}: {}.{needs} State another task, or none.",
            kind.key(),
            Vec::from_iter(listed).join(", ")
        )
    }

    pub(super) fn choose(&self) -> Result<Chosen> {
        type Finder = fn(&Setting) -> Result<Option<Chosen>>;
        let finders: [(TaskKind, Finder); 4] = [
            (TaskKind::Speech, Recognizer::find),
            (TaskKind::LanguageModel, LanguageModel::find),
            (TaskKind::Detection, Detector::find),
            (TaskKind::Segmentation, Segmenter::find),
        ];
        let (dataset, stated) = (self.dataset, self.dataset.options.task);
        for (kind, find) in finders
            .into_iter()
            .filter(|(kind, _)| [TaskKind::Auto, *kind].contains(&stated))
        {
            match find(self)? {
                Some(chosen) => return Ok(chosen),
                None if self.is_stated => return Err(self.misfit(kind)),
                None => {}
            }
        }
        if let Some(annotations) = dataset
            .annotations
            .as_ref()
            .filter(|all| all.stated && !self.is_stated)
        {
            let has_boxes = annotations
                .read
                .as_ref()
                .map_err(Clone::clone)?
                .objects()
                .is_some();
            return Err(self.misfit(if has_boxes {
                TaskKind::Detection
            } else {
                TaskKind::Segmentation
            }));
        }
        let kind = if self.is_stated {
            stated
        } else {
            guess(dataset, &Vec::from_iter(self.numbers()), self.rows)
        };
        let is_heard = dataset.origin == DataKind::Clips && !self.is_stated;
        self.of_vectors(kind)?
            .ok_or_else(|| self.misfit(if is_heard { TaskKind::Speech } else { kind }))
    }
}

impl Judge {
    /// `judged` says which of the float model's outputs are judged against a counterpart, and `dumped` which a dump has.
    /// Random inputs have no task.
    pub fn new(
        float: &Skeleton,
        judged: &[bool],
        dumped: &[Option<usize>],
        dataset: &Dataset,
    ) -> Result<Option<Judge>> {
        let graph = float.graph;
        let output = |(index, &value): (usize, &usize)| {
            Some(Output {
                index,
                name: format!("{} {}", graph.name(value), graph.public_name(value)).to_lowercase(),
                shape: &float.probe.facts[value]
                    .as_ref()
                    .filter(|_| judged[index])?
                    .shape,
                is_real: float.is_real(value),
                is_selection: float.signal_of[value]
                    .is_some_and(|signal| float.signals[signal].reordered),
            })
        };
        let outputs = Vec::from_iter(graph.outputs.iter().enumerate().filter_map(output));
        let mut setting = Setting {
            float,
            dataset,
            outputs,
            is_stated: dataset.options.task != TaskKind::Auto,
            rows: 1,
        };
        let is_asked_for = dataset.labels.as_ref().is_some_and(|labels| labels.stated);
        let custom = dataset.metric.clone();
        if let Some(custom) = custom.as_ref().filter(|_| dataset.is_random()) {
            return Err(invalid!(
                "{}: it cannot be measured on random inputs. Give some real ones.",
                custom.name()
            ));
        }
        if dataset.is_random() || setting.outputs.is_empty() && !is_asked_for {
            return Ok(None);
        }
        // An image with no batch axis still gives one row.
        if !setting
            .numbers()
            .all(|output| output.shape.first() == Some(&1))
        {
            setting.rows = float
                .probe
                .inputs
                .first()
                .and_then(|input| input.shape().first().copied())
                .unwrap_or(1);
        }
        let Chosen {
            kind,
            outputs,
            note,
        } = custom
            .as_deref()
            .map_or_else(|| setting.choose(), |custom| setting.choose_for(custom))?;
        let Some(first) = setting
            .outputs
            .iter()
            .find(|output| outputs.first() == Some(&output.index))
        else {
            return Ok(None);
        };
        Ok(Some(Judge {
            has_device: (custom.is_some() || !matches!(kind, Kind::Unknown))
                && outputs
                    .iter()
                    .all(|&output| dumped.get(output).is_some_and(Option::is_some)),
            names: outputs
                .iter()
                .map(|&output| graph.name(graph.outputs[output]).into())
                .collect(),
            mask: setting
                .token_mask(first.shape)
                .filter(|_| matches!(kind, Kind::Spans { .. } | Kind::Embedding)),
            is_batched: match kind {
                _ if custom.is_some() => setting.is_batched(),
                Kind::Detection(_) => first.shape.len() > 2,
                Kind::Unknown => false,
                _ => true,
            },
            outputs,
            kind,
            labels: note,
            custom,
        }))
    }
}
