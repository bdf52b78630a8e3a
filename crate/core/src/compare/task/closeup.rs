//! One item as a person would look at it: its tokens, boxes, masks or transcripts, from each model.

use super::boxes::{Detection, counterparts};
use super::detection::Detector;
use super::language::LanguageModel;
use super::segmentation::Segmenter;
use super::{Judge, Kind};
use crate::compare::Comparison;
use crate::data::{Dataset, Frame, Item, Tokenizer};
use crate::decode::Decoder;
use crate::error::Result;
use crate::report::Real;
use crate::report::inspection::{Closeup, Continuation, DrawnBox, Side, Thumbnail, TokenChange};
use crate::tensor::Tensor;

const PICTURE_SIDE: usize = 480;
const MAX_PROMPT_TOKENS: usize = 16;
/// Of the classes from 1 on, in turn.
const TINTS: [[u8; 3]; 8] = [
    [230, 159, 0],
    [86, 180, 233],
    [0, 158, 115],
    [240, 228, 66],
    [0, 114, 178],
    [213, 94, 0],
    [204, 121, 167],
    [130, 80, 220],
];

/// With no tokenizer, a token shows as its id.
fn text_of(tokenizer: Option<&Tokenizer>, ids: &[u32]) -> Result<String> {
    tokenizer.map_or_else(
        || Ok(ids.iter().map(|id| format!(" {id}")).collect()),
        |tokenizer| tokenizer.decode(ids),
    )
}

/// What the last of these tokens adds to the text before it. One that ends inside a character adds nothing yet.
fn piece(tokenizer: Option<&Tokenizer>, ids: &[u32]) -> Result<String> {
    const CONTEXT: usize = 6;
    let near = &ids[ids.len().saturating_sub(CONTEXT)..];
    let (before, with) = (
        text_of(tokenizer, &near[..near.len().saturating_sub(1)])?,
        text_of(tokenizer, near)?,
    );
    let [before, with] =
        [&before, &with].map(|text| text.trim_end_matches(char::REPLACEMENT_CHARACTER));
    Ok(with.strip_prefix(before).unwrap_or(with).into())
}

fn token_changes(
    model: &LanguageModel,
    tokenizer: Option<&Tokenizer>,
    tokens: &[Option<u32>],
    sides: &[Vec<Tensor>],
) -> Result<Vec<TokenChange>> {
    let (ids, all) = (
        Vec::from_iter(tokens.iter().flatten().copied()),
        model.predictions(tokens, sides)?,
    );
    // A causal model predicts the token after its place.
    let lead = usize::from(!model.sees_later_tokens);
    let unpredicted = ids.len() - all[0].len() + lead;
    let change = |place: usize| {
        let made = place
            .checked_sub(unpredicted)
            .map(|index| [all[0][index], all[1][index]]);
        let top = |side: usize| {
            made.and_then(|made| made[side].top)
                .map(|id| piece(tokenizer, &[&ids[..place], &[id as u32]].concat()))
                .transpose()
        };
        Ok(TokenChange {
            text: if place < ids.len() {
                piece(tokenizer, &ids[..=place])?
            } else {
                " …".into()
            },
            kl: made.map(|[_, quantized]| Real(quantized.kl)),
            float: top(0)?,
            quantized: top(1)?,
        })
    };
    (0..ids.len() + lead).map(change).collect()
}

fn drawn_boxes(
    detector: &Detector,
    dataset: &Dataset,
    row: usize,
    frame: Frame,
    sides: &[Vec<Tensor>],
) -> Result<Vec<DrawnBox>> {
    let (float, quantized) = (
        detector.confident(&sides[0], frame)?,
        detector.confident(&sides[1], frame)?,
    );
    let (pairs, names) = (
        counterparts(&float, &quantized),
        dataset
            .classes
            .as_ref()
            .and_then(|classes| classes.read.as_ref().ok()),
    );
    let drawn = |side: Side,
                 Detection {
                     class,
                     confidence,
                     corners,
                 }: Detection,
                 is_matched: bool| DrawnBox {
        side,
        name: names
            .and_then(|names| names.name(class))
            .or(detector.name(class))
            .map_or(format!("class {class}"), String::from),
        confidence: (side != Side::Label).then_some(confidence),
        corners: std::array::from_fn(|end| corners[end] / frame.original[1 - end % 2] as f64),
        is_matched,
    };
    let objects = detector
        .objects(dataset, row, frame)
        .into_iter()
        .flat_map(|(_, objects)| objects);
    let labelled = objects.map(|object| {
        drawn(
            Side::Label,
            Detection {
                class: object.class,
                confidence: 1.0,
                corners: object.corners,
            },
            true,
        )
    });
    let own = float
        .iter()
        .zip(&pairs)
        .map(|(&found, pair)| drawn(Side::Float, found, pair.is_some()));
    let others = quantized
        .iter()
        .enumerate()
        .map(|(index, &found)| drawn(Side::Quantized, found, pairs.contains(&Some(index))));
    Ok(labelled.chain(own).chain(others).collect())
}

/// The picture tinted by each model's classes, and with only the pixels that change left bright.
fn tinted(
    segmenter: &Segmenter,
    picture: &Thumbnail,
    frame: Option<Frame>,
    sides: &[Vec<Tensor>],
) -> Result<Vec<(String, Thumbnail)>> {
    let over = |side: usize| {
        segmenter.mask(&sides[side][0]).map(|mask| {
            mask.over_image(
                frame.unwrap_or(Frame::whole(mask.size)),
                [picture.height, picture.width],
            )
        })
    };
    let (float, quantized) = (over(0)?, over(1)?);
    let blended = |tint: &dyn Fn(usize) -> [u8; 3]| {
        let pixels = picture.pixels.iter().enumerate().map(|(at, &level)| {
            ((2 * u16::from(level) + 3 * u16::from(tint(at / 3)[at % 3])) / 5) as u8
        });
        Thumbnail {
            pixels: pixels.collect(),
            ..*picture
        }
    };
    let of_class = |class: Option<u16>| {
        class
            .and_then(|class| class.checked_sub(1))
            .map_or([0; 3], |class| TINTS[usize::from(class) % TINTS.len()])
    };
    Ok(vec![
        ("Float".into(), blended(&|at| of_class(float[at]))),
        ("Quantized".into(), blended(&|at| of_class(quantized[at]))),
        (
            "Changed pixels".into(),
            blended(&|at| {
                if float[at] == quantized[at] {
                    [0; 3]
                } else {
                    [255, 60, 60]
                }
            }),
        ),
    ])
}

impl Comparison {
    fn item(&self, sample: usize, row: usize) -> Result<(&Judge, Vec<Tensor>, Item)> {
        let (judge, inputs) = (
            self.judge
                .as_ref()
                .ok_or_else(|| invalid!("There is no task."))?,
            self.dataset.sample(sample)?,
        );
        let rows = inputs
            .first()
            .and_then(|input| input.shape().first().copied())
            .filter(|_| judge.is_batched)
            .unwrap_or(1);
        let item = self.dataset.items(sample, rows)?.into_iter().nth(row);
        Ok((
            judge,
            inputs,
            item.ok_or_else(|| invalid!("There is no row {row} in sample {sample}."))?,
        ))
    }

    /// Runs both models on the item's sample again.
    pub fn closeup(&self, sample: usize, row: usize) -> Result<Closeup> {
        let ((judge, inputs, item), dataset) = (self.item(sample, row)?, &self.dataset);
        let sides = judge.row_of(&self.task_outputs(sample, &inputs)?, row)?;
        let (picture, frame) = (
            dataset.preview(sample, row, PICTURE_SIDE)?.image,
            dataset.frame(sample, row)?,
        );
        let mut closeup = Closeup::default();
        match &judge.kind {
            Kind::Tokens(model) => {
                closeup.tokens = token_changes(
                    model,
                    dataset.tokenizer.as_deref(),
                    &model.tokens(&inputs, row, &item)?,
                    &sides,
                )?;
                closeup.continues = model.continues(&inputs);
            }
            Kind::Detection(detector) => {
                closeup.boxes =
                    drawn_boxes(detector, dataset, item.row, detector.frame(frame), &sides)?;
                closeup
                    .pictures
                    .extend(picture.map(|picture| (item.name, picture)));
            }
            Kind::Segmentation(segmenter) => {
                closeup.pictures = picture.map_or(Ok(Vec::new()), |picture| {
                    tinted(segmenter, &picture, frame, &sides)
                })?
            }
            Kind::Speech(recognizer) => {
                let titles = [
                    "Float",
                    "Quantized",
                    "Only the encoder quantized",
                    "Only the decoder quantized",
                ]
                .map(String::from);
                let label = recognizer
                    .transcript(item.row)
                    .map(|text| ("Transcript".into(), text.into()));
                closeup.transcripts = label
                    .into_iter()
                    .chain(
                        titles
                            .into_iter()
                            .zip(recognizer.hear(&sides)?.into_iter().map(|heard| heard.text)),
                    )
                    .collect();
            }
            _ => {}
        }
        Ok(closeup)
    }

    /// One more step of a model's greedy continuation of the item's start. `ids` are those that it has given so far.
    pub fn continuation(
        &self,
        (sample, row): (usize, usize),
        side: Side,
        mut ids: Vec<u32>,
    ) -> Result<Continuation> {
        let (judge, inputs, item) = self.item(sample, row)?;
        let Kind::Tokens(model) = &judge.kind else {
            return Err(invalid!("Only a language model continues a text."));
        };
        let (float, tokenizer) = (&self.models[0], self.dataset.tokenizer.as_deref());
        ensure!(
            model.continues(&inputs),
            "This model cannot continue a text from its start."
        );
        let mut prompt = Vec::from_iter(model.tokens(&inputs, row, &item)?.into_iter().flatten());
        prompt.truncate(prompt.len().div_ceil(2).min(MAX_PROMPT_TOKENS));
        let states = float
            .graph
            .inputs
            .iter()
            .position(|&input| crate::data::is_encoder_states(float.graph.public_name(input)));
        let decoder = Decoder::new(self.models[usize::from(side == Side::Quantized)].clone())?;
        let (decoding, given) = (
            decoder.begin(states.map(|input| inputs[input].clone()))?,
            [&prompt[..], &ids].concat(),
        );
        let next = if decoding.has_room(given.len()) {
            decoding.next(&given, usize::MAX)?
        } else {
            None
        };
        let next = next.filter(|id| {
            tokenizer
                .is_none_or(|tokenizer| !tokenizer.special.values().any(|special| special == id))
        });
        ids.extend(next);
        let (start, whole) = (
            text_of(tokenizer, &prompt)?,
            text_of(tokenizer, &[&prompt[..], &ids].concat())?,
        );
        Ok(Continuation {
            text: whole.strip_prefix(&start).unwrap_or(&whole).into(),
            prompt: start,
            ids,
            has_ended: next.is_none(),
        })
    }
}
