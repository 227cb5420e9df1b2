//! Short names for the rows of one list. Two different names never get the same label.

use std::collections::{BTreeMap, BTreeSet};

use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

use crate::demangle::shortened_around;

/// What stands between the names in a stack's line: a caller follows, the library function that the
/// stack ends in, or a frame that tells it from another stack.
pub const CALLER: &str = " < ";
pub const INSIDE: &str = ", in ";
pub const VIA: &str = ", via ";

/// A name is told from this many others by its words, and from further ones by a number.
const MAX_RIVALS: usize = 16;

/// A label of at most `width` cells for each name. Where shortening would make names alike, each
/// keeps the words in which it differs.
pub fn functions(names: &[&str], width: usize) -> Vec<String> {
    // Less would leave no room for a number.
    let width = width.max(12);
    let mut alike: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for name in names {
        let short = shortened_around(name, &[]);
        alike.entry(short).or_default().insert(name);
    }
    let (mut labels, mut taken) = (BTreeMap::new(), BTreeSet::new());
    let mut number = 1;
    for group in alike.values() {
        for name in group {
            let rivals = group.iter().filter(|rival| *rival != name).take(MAX_RIVALS);
            let partings = BTreeSet::from_iter(rivals.map(|rival| parting(name, rival)));
            let short = shortened_around(name, &Vec::from_iter(partings));
            let mut label = ending(&short, width);
            while !taken.insert(label.clone()) {
                number += 1;
                label = ending(&format!("{short} #{number}"), width);
            }
            labels.insert(*name, label);
        }
    }
    names.iter().map(|name| labels[name].clone()).collect()
}

/// The same for lines of several names, each of which gets at most `width` cells.
pub fn stacks(lines: &[&str], width: usize) -> Vec<String> {
    let lines = Vec::from_iter(lines.iter().map(|line| split(line)));
    let names = Vec::from_iter(lines.iter().flatten().map(|(name, _)| *name));
    let mut labels = functions(&names, width).into_iter();
    let join = |line: &Vec<(&str, &str)>| {
        let parts = line.iter().zip(labels.by_ref());
        parts.map(|((_, after), label)| label + after).collect()
    };
    lines.iter().map(join).collect()
}

/// Each name with what follows it.
fn split(mut line: &str) -> Vec<(&str, &'static str)> {
    let next = |line: &str| {
        let found = [CALLER, INSIDE, VIA].map(|between| Some((line.find(between)?, between)));
        found.into_iter().flatten().min()
    };
    let mut names = Vec::new();
    while let Some((at, between)) = next(line) {
        names.push((&line[..at], between));
        line = &line[at + between.len()..];
    }
    names.push((line, ""));
    names
}

fn parting(name: &str, rival: &str) -> usize {
    let same = name.bytes().zip(rival.bytes()).take_while(|(a, b)| a == b);
    name.floor_char_boundary(same.count())
}

/// A name's end says more than its outermost namespaces do.
fn ending(name: &str, width: usize) -> String {
    match name.width() <= width {
        true => name.into(),
        false => format!(
            "…{}",
            name.unicode_truncate_start(width.saturating_sub(1)).0
        ),
    }
}

#[cfg(test)]
mod tests {
    use gputrace_testing::seeded;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_that_shorten_alike_keep_the_words_that_differ() {
        let names = [
            "at::kernel<4, at::AddFunctor<float>, Array<char*, 3> >(int)",
            "at::kernel<4, at::MulFunctor<float>, Array<char*, 3> >(int)",
            "draw(int)",
            "draw(int, float)",
            "size()",
            "size() const",
            "very::deep::name::space::of::the::library::alone<int>(char)",
        ];
        let labels = [
            "at::kernel<…AddFunctor…>",
            "at::kernel<…MulFunctor…>",
            "draw(int)",
            "draw(int, float)",
            "size",
            "size() const",
            "…e::of::the::library::alone<…>",
        ];
        assert_eq!(functions(&names, 30), labels);
        assert_eq!(
            stacks(&["f(int) < g<T>(), in h(int)", "f(long) < main"], 30),
            ["f(int) < g<…>, in h", "f(long) < main"]
        );
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn labels_fit_and_are_equal_only_for_equal_names(
            names in prop::collection::vec("(a|é|::|<|>|\\(|\\)|, | const|operator|\\[abi:|-){0,12}", 1..12),
        ) {
            let names = Vec::from_iter(names.iter().map(String::as_str));
            let labels = functions(&names, 16);
            for (name, label) in names.iter().zip(&labels) {
                prop_assert!(label.width() <= 16);
                for (other, its_label) in names.iter().zip(&labels) {
                    prop_assert_eq!(name == other, label == its_label);
                }
            }
        }
    }
}
