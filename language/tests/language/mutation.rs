//! Damaged workflows never cause a panic: they compile to well-formed programs, or are explained.

use std::panic;

use crate::{build, flows, in_crate, source};

const ROUNDS: u64 = 4_000;
const SCRAPS: &str = "{ } ( ) [ ] , ; : . = \n \" \\ # - ^ < “ é 日 \u{301} \0 \t \r 1e 0 if else while return workflow map \
                      tree foldl in across not after: std. data gather(";

/// Words, and single other characters.
fn atoms(text: &str) -> Vec<&str> {
    let in_word = |character: char| character.is_alphanumeric() || character == '_';
    let parts = text.split_inclusive(|character| !in_word(character));
    parts
        .flat_map(|part| <[&str; 2]>::from(part.split_at(part.trim_end_matches(|last| !in_word(last)).len())))
        .collect()
}

fn mutate(text: &str, rng: &mut fastrand::Rng) -> String {
    // Moving whole lines or words keeps much of the syntax, and so reaches the checker.
    let mut parts = if rng.u8(..3) == 0 { text.split_inclusive('\n').collect() } else { atoms(text) };
    parts.retain(|part| !part.is_empty());
    let words: Vec<usize> = (0..parts.len()).filter(|&at| parts[at].starts_with(char::is_alphanumeric)).collect();
    let (at, other) = (rng.usize(..parts.len()), rng.usize(..parts.len()));
    match (rng.u8(..8), rng.choice(&words), rng.choice(&words)) {
        (0, ..) => parts[at] = "",
        (1, ..) => parts.swap(at, other),
        (2, ..) => parts.insert(at, parts[other]),
        (3, ..) => parts.truncate(at.max(other) + 1),
        (4 | 5, Some(&to), Some(&from)) => parts[to] = parts[from],
        _ => parts.insert(at, rng.choice(SCRAPS.split(' ').collect::<Vec<_>>()).unwrap()),
    }
    parts.concat() + "\n"
}

#[test]
fn damage_is_explained_or_harmless() {
    let sound = [flows(&in_crate("tests/ok")), dunlin_language::standards()].concat();
    let faulty = flows(&in_crate("tests/err"));
    let mut compiled = 0;
    for seed in 0..ROUNDS {
        let mut rng = fastrand::Rng::with_seed(seed);
        let original = rng.choice(if seed % 8 == 0 { &faulty } else { &sound }).unwrap();
        let text = (0..rng.u8(1..4)).fold(original.text.clone(), |text, _| mutate(&text, &mut rng));
        match panic::catch_unwind(|| build(&source(&text))).unwrap_or_else(|_| panic!("seed {seed}:\n{text}")) {
            Ok(_) => compiled += 1,
            Err(error) => {
                assert!(error.message().contains("test.flow") && error.message().contains("help: "), "{error}")
            }
        }
    }
    assert!(compiled > ROUNDS / 20, "only {compiled} compiled");
}
