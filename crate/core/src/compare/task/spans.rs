//! Extractive question answering: the best span, and SQuAD's exact match and F1.

use super::{Answer, Answers};
use crate::data::Window;
use crate::error::Result;
use crate::tensor::Tensor;
use serde::{Deserialize, Serialize};

const MAX_ANSWER_TOKENS: usize = 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Span {
    logit: f32,
    /// Where it is. The words themselves stay out of reports, which get shared.
    place: String,
    /// F1 and exact match, if the true answers are known.
    scores: Vec<f64>,
}

/// One side's best span in the windows so far, and its case for there being no answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    best: Option<Span>,
    none: Option<Span>,
}

/// SQuAD compares lower-case words, without ASCII punctuation or articles.
fn words(text: &str) -> Vec<String> {
    let text = text
        .to_lowercase()
        .replace(|c: char| c.is_ascii_punctuation(), "");
    let without_article = |piece: &str| match piece.trim_end_matches(|c: char| !c.is_alphanumeric())
    {
        article @ ("a" | "an" | "the") => format!(" {}", &piece[article.len()..]),
        _ => piece.into(),
    };
    let text: String = text
        .split_inclusive(|c: char| !c.is_alphanumeric())
        .map(without_article)
        .collect();
    text.split_whitespace().map(String::from).collect()
}

fn f1(found: &[String], truth: &[String]) -> f64 {
    if found.is_empty() || truth.is_empty() {
        return f64::from(found == truth);
    }
    let mut unmatched = truth.to_vec();
    for word in found {
        unmatched
            .iter()
            .position(|other| other == word)
            .into_iter()
            .for_each(|place| _ = unmatched.swap_remove(place));
    }
    2.0 * (truth.len() - unmatched.len()) as f64 / (found.len() + truth.len()) as f64
}

/// F1 and exact match against the nearest of the true answers.
fn scores(found: &str, answers: &[String]) -> Vec<f64> {
    let found = words(found);
    let mut truths: Vec<Vec<String>> = answers
        .iter()
        .map(|answer| words(answer))
        .filter(|truth| !truth.is_empty())
        .collect();
    truths.extend(truths.is_empty().then(Vec::new));
    vec![
        truths
            .iter()
            .map(|truth| f1(&found, truth))
            .fold(0.0, f64::max),
        f64::from(truths.contains(&found)),
    ]
}

/// The first and last token with the highest sum of logits. Of equal sums, the earliest wins.
fn best_span(
    [starts, ends]: &[Vec<f32>; 2],
    is_eligible: impl Fn(usize) -> bool,
) -> Option<(usize, usize, f32)> {
    let length = starts.len().min(ends.len());
    let spans = (0..length).flat_map(|first| {
        (first..length.min(first + MAX_ANSWER_TOKENS)).map(move |last| (first, last))
    });
    let eligible = spans.filter(|&(first, last)| is_eligible(first) && is_eligible(last));
    let scored = eligible
        .map(|(first, last)| (first, last, starts[first] + ends[last]))
        .filter(|span| !span.2.is_nan());
    scored.reduce(|best, span| if span.2 > best.2 { span } else { best })
}

fn candidate(
    window: Option<&Window>,
    mask: Option<&[f32]>,
    outputs: &[Tensor],
) -> Result<Candidate> {
    let logits = match outputs {
        [starts, ends] => [starts.to_vec()?, ends.to_vec()?],
        _ => [
            outputs[0].narrow(2, 0, 1)?.into_vec()?,
            outputs[0].narrow(2, 1, 1)?.into_vec()?,
        ],
    };
    let Some(Window {
        passage,
        places,
        answers,
        may_abstain,
        ..
    }) = window
    else {
        let best = best_span(&logits, |token| {
            mask.is_none_or(|mask| mask.get(token) != Some(&0.0))
        });
        let span = |(first, last, logit)| Span {
            logit,
            place: format!("tokens {first} to {last}"),
            scores: Vec::new(),
        };
        return Ok(Candidate {
            best: best.map(span),
            none: None,
        });
    };
    let span = |logit: f32, place: String, text: &str| Span {
        logit,
        place,
        scores: answers
            .as_ref()
            .map_or(Vec::new(), |answers| scores(text, answers)),
    };
    let best = best_span(&logits, |token| {
        places.get(token).is_some_and(Option::is_some)
    })
    .and_then(|(first, last, logit)| {
        let (start, end) = (places[first].as_ref()?.start, places[last].as_ref()?.end);
        let (before, text) = (
            passage.get(..start)?.chars().count(),
            passage.get(start..end)?,
        );
        Some(span(
            logit,
            format!("characters {before} to {}", before + text.chars().count()),
            text,
        ))
    });
    // Models point at the first token to say that there is no answer.
    let first_tokens = logits[0]
        .first()
        .zip(logits[1].first())
        .filter(|_| *may_abstain);
    Ok(Candidate {
        best,
        none: first_tokens.map(|(start, end)| span(start + end, "no answer".into(), "")),
    })
}

pub fn judge(
    window: Option<&Window>,
    mask: Option<&[f32]>,
    sides: &[Vec<Tensor>],
) -> Result<Answers> {
    let sides = sides
        .iter()
        .map(|outputs| candidate(window, mask, outputs))
        .collect::<Result<_>>()?;
    Ok(Answers::Window {
        is_last: window.is_none_or(|window| window.is_last),
        sides,
    })
}

impl Candidate {
    /// There is no answer only if every window says so.
    pub fn merge(&mut self, later: Candidate) {
        let keep =
            |best: &mut Option<Span>, other: Option<Span>, is_better: fn(&f32, &f32) -> bool| {
                *best = best
                    .take()
                    .into_iter()
                    .chain(other)
                    .reduce(|a, b| if is_better(&b.logit, &a.logit) { b } else { a });
            };
        keep(&mut self.best, later.best, f32::gt);
        keep(&mut self.none, later.none, f32::lt);
    }

    fn chosen(&self) -> Option<&Span> {
        self.none
            .as_ref()
            .filter(|none| {
                self.best
                    .as_ref()
                    .is_some_and(|best| none.logit > best.logit)
            })
            .or(self.best.as_ref())
    }

    pub(super) fn answer(&self, float: &Candidate) -> Answer {
        let Some(Span { place, scores, .. }) = self.chosen() else {
            return Answer::new("no span".into(), Vec::new());
        };
        let agrees = float.chosen().is_some_and(|other| other.place == *place);
        let words = scores.first().map_or(place.clone(), |f1| {
            format!("{place}, F1 {:.0}%", f1 * 100.0)
        });
        Answer::new(
            words,
            scores.iter().copied().chain([agrees.into()]).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_compared_as_squad_defines() {
        let score = |found: &str, answers: &[&str]| {
            scores(
                found,
                &Vec::from_iter(answers.iter().map(|&answer| answer.into())),
            )
        };
        assert_eq!(score("The  U.S. Navy!", &["a navy", "us navy"]), [1.0, 1.0]);
        // Two of three words are right, and two of four were found.
        assert_eq!(
            score("red red boat", &["red boat at sea"]),
            [4.0 / 7.0, 0.0]
        );
        assert_eq!(score("theatre", &["atre"]), [0.0, 0.0]);
        assert_eq!(words("over—the—top"), ["over—", "—top"]);
        assert_eq!(
            [score("", &[]), score("x", &[]), score("", &["x"])],
            [[1.0, 1.0], [0.0, 0.0], [0.0, 0.0]]
        );
    }

    #[test]
    fn a_span_ends_after_it_starts_and_is_short() {
        assert_eq!(
            best_span(&[vec![9.0, 0.0, 5.0], vec![0.0, 4.0, 1.0]], |token| token
                > 0),
            Some((2, 2, 6.0))
        );
        let mut logits = [vec![0.0; 40], vec![0.0; 40]];
        (logits[0][0], logits[1][29], logits[1][30]) = (5.0, 1.0, 2.0);
        assert_eq!(best_span(&logits, |_| true), Some((0, 29, 6.0)));
    }
}
