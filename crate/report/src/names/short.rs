//! Names that are cut to fit, and can still be told apart.

use std::collections::HashMap;

const ROUNDS: usize = 4;

/// Keeps the end.
pub fn shorten(text: &str, most: usize) -> String {
    match text.chars().count().checked_sub(most) {
        Some(extra @ 1..) => format!("…{}", String::from_iter(text.chars().skip(extra + 1))),
        _ => text.into(),
    }
}

fn is_separator(character: char) -> bool {
    matches!(character, '.' | '/' | ';')
}

fn parts_of(name: &str) -> Vec<&str> {
    name.split_inclusive(is_separator).collect()
}

fn joined(parts: &[&str], kept: &[bool]) -> String {
    let mut text = String::new();
    for (part, &is_kept) in parts.iter().zip(kept) {
        if is_kept {
            text.push_str(part);
        } else if !text.ends_with('…') {
            text.truncate(text.trim_end_matches(is_separator).len());
            text.push('…');
        }
    }
    text
}

/// As many parts as fit: the last, those that are `needed`, the indices of blocks, and then from the end.
fn elide(name: &str, needed: &[usize], most: usize) -> String {
    /// No name that a person wrote has more.
    const MAX_PARTS: usize = 64;
    let parts = parts_of(name);
    if name.chars().count() <= most || parts.len() > MAX_PARTS {
        return shorten(name, most);
    }
    let last = parts.len() - 1;
    let is_index = |&at: &usize| {
        parts[at]
            .trim_end_matches(is_separator)
            .ends_with(char::is_numeric)
    };
    let indices = (0..last).filter(is_index);
    let lists = indices.clone().filter_map(|index| index.checked_sub(1));
    let wanted = (needed.iter().copied().filter(|&at| at < last))
        .chain(indices)
        .chain(last.checked_sub(1))
        .chain(lists);
    let mut kept = Vec::from_iter((0..parts.len()).map(|at| at == last));
    let mut keep = |at: usize| {
        let was_kept = std::mem::replace(&mut kept[at], true);
        kept[at] = was_kept || joined(&parts, &kept).chars().count() <= most;
        kept[at]
    };
    wanted.for_each(|at| _ = keep(at));
    _ = (0..last).rev().all(keep);
    shorten(&joined(&parts, &kept), most)
}

/// The sets of different names that have one short form.
fn clashes(names: &[&str], short: &[String]) -> Vec<Vec<usize>> {
    let mut alike = HashMap::<&str, Vec<usize>>::new();
    for (index, text) in short.iter().enumerate() {
        alike.entry(text).or_default().push(index);
    }
    let differ = |set: &Vec<usize>| set.iter().any(|&index| names[index] != names[set[0]]);
    alike.into_values().filter(differ).collect()
}

/// Each has no more than `most` characters, and different names stay different.
pub fn shorten_all(names: &[&str], most: usize) -> Vec<String> {
    let mut short = Vec::from_iter(names.iter().map(|name| elide(name, &[], most)));
    let mut needed = vec![Vec::new(); names.len()];
    for round in 0..=ROUNDS {
        let sets = clashes(names, &short);
        if sets.is_empty() {
            break;
        }
        for set in sets {
            let parts = Vec::from_iter(set.iter().map(|&index| parts_of(names[index])));
            let differs = |&at: &usize| parts.iter().any(|own| own.get(at) != parts[0].get(at));
            let first = (0..parts[0].len()).find(differs);
            for index in set {
                needed[index].splice(0..0, first);
                short[index] = if round < ROUNDS {
                    elide(names[index], &needed[index], most)
                } else {
                    let number = format!(" #{}", index + 1);
                    shorten(names[index], most.saturating_sub(number.len())) + &number
                };
            }
        }
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn a_block_keeps_its_index() {
        let names = [
            "encoder.layer.0.attention.self.Add",
            "encoder.layer.11.attention.self.Add",
            "fc",
        ];
        assert_eq!(
            shorten_all(&names, 20),
            ["…layer.0…self.Add", "…layer.11…self.Add", "fc"]
        );
    }

    #[test]
    fn the_part_that_differs_is_kept() {
        let names = [
            "encoder.block.feed_forward.dense",
            "decoder.block.feed_forward.dense",
        ];
        assert_eq!(shorten_all(&names, 20), ["encoder…dense", "decoder…dense"]);
    }

    #[test]
    fn any_names_fit_and_stay_distinct() {
        let words = [
            "encoder",
            "layer",
            "0",
            "17",
            "é",
            "a_very_long_word_with_no_dots_in_it",
        ];
        let mut random = fastrand::Rng::with_seed(0);
        for most in [12, 20, 31] {
            let mut name = |_| {
                let parts = (0..random.usize(1..7)).map(|_| words[random.usize(..words.len())]);
                Vec::from_iter(parts).join(".")
            };
            let names = HashSet::<String>::from_iter((0..600).map(&mut name));
            let short = shorten_all(&Vec::from_iter(names.iter().map(String::as_str)), most);
            assert!(short.iter().all(|name| name.chars().count() <= most));
            assert_eq!(HashSet::<&String>::from_iter(&short).len(), names.len());
        }
    }
}
