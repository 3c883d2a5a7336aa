//! Compiles regular expressions that must match a whole value.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, Look};

use super::alphabet::Alphabet;
use super::outline::Outline;

/// Parsing takes a hundred times the memory of the text, or thousands for a run of `\w`.
const MAX_TEXT_BYTES: usize = 32 << 10;

/// The most memory that all the expressions of one file may compile to.
const MAX_COMPILED_BYTES: usize = 128 << 20;

/// What even the smallest expression takes, beyond the tables that the engine reports.
const OVERHEAD_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Case {
    Sensitive,
    Insensitive,
}

#[derive(Debug)]
pub struct Pattern {
    regex: Regex,
    /// If there is one, the regex knows only its stand-ins.
    alphabet: Option<Arc<Alphabet>>,
    pub outline: Outline,
}

impl Pattern {
    /// A byte that is not UTF-8 is read as U+FFFD, so that `.` matches it.
    pub fn matches(&self, value: &[u8]) -> bool {
        let text = String::from_utf8_lossy(value);
        match &self.alphabet {
            Some(alphabet) if !text.is_ascii() => self.regex.is_match(&alphabet.translate(&text)),
            _ => self.regex.is_match(&*text),
        }
    }
}

/// Compiles the expressions of one file, which share what they have in common.
#[derive(Default)]
pub struct PatternCompiler {
    patterns: HashMap<(String, Case), Arc<Pattern>>,
    alphabets: HashSet<Arc<Alphabet>>,
    used_bytes: usize,
}

impl PatternCompiler {
    pub fn compile(&mut self, text: &str, case: Case) -> Result<Arc<Pattern>, String> {
        let key = (text.to_owned(), case);
        if let Some(pattern) = self.patterns.get(&key) {
            return Ok(pattern.clone());
        }
        if self.used_bytes > MAX_COMPILED_BYTES {
            return Err(format!(
                "the file's regexes compile to more than {} MiB; test values or prefixes instead",
                MAX_COMPILED_BYTES >> 20
            ));
        }

        let mut expression = parse(text, case)?;
        let outline = Outline::of(text, &expression);
        let alphabet = Alphabet::of(&expression).map(|alphabet| self.share(alphabet));
        if let Some(alphabet) = &alphabet {
            expression = alphabet.shrink(expression);
        }
        let regex = build_anchored(expression)?;
        self.used_bytes += regex.memory_usage() + OVERHEAD_BYTES;

        let pattern = Arc::new(Pattern {
            regex,
            alphabet,
            outline,
        });
        self.patterns.insert(key, pattern.clone());
        Ok(pattern)
    }

    fn share(&mut self, alphabet: Alphabet) -> Arc<Alphabet> {
        if let Some(shared) = self.alphabets.get(&alphabet) {
            return shared.clone();
        }
        self.used_bytes += alphabet.memory_usage();
        let shared = Arc::new(alphabet);
        self.alphabets.insert(shared.clone());
        shared
    }
}

fn parse(text: &str, case: Case) -> Result<Hir, String> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(format!(
            "a regex has at most {} KiB; split it into a list",
            MAX_TEXT_BYTES >> 10
        ));
    }
    let mut parser = ParserBuilder::new()
        .case_insensitive(case == Case::Insensitive)
        // Otherwise a caller could slip past `.*` by adding a line break.
        .dot_matches_new_line(true)
        .build();
    parser.parse(text).map_err(|error| error.to_string())
}

fn build_anchored(expression: Hir) -> Result<Regex, String> {
    let whole = Hir::concat(vec![
        Hir::look(Look::Start),
        expression,
        Hir::look(Look::End),
    ]);
    // Only the lazy automaton is wanted. The others would be built in full for each expression.
    let config = Regex::config()
        .which_captures(WhichCaptures::Implicit)
        .onepass(false)
        .dfa(false);
    let built = Regex::builder().configure(config).build_from_hir(&whole);
    built.map_err(|error| match error.size_limit() {
        Some(bytes) => format!(
            "this regex compiles to more than {} MiB; use smaller counts in `{{…}}`",
            bytes >> 20
        ),
        None => error.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shrunk_expression_matches_what_the_whole_one_does() {
        let expressions = [
            r"c7-\w{1,3}",
            r"\w+é\d*",
            r"\p{Greek}+|\p{Lu}\W",
            r"[\w&&[^é]]{2}.?",
            r"(\w)\b.*",
            r"\p{Lu}\B.+",
            r"ks\d?\S*",
            r"(?-u:\w)\D[^\pL]?",
            r"[α-ω]?\w*(?:д|ß)",
        ];
        let characters: Vec<char> =
            "c7-aKksſ\u{212a}éÉèßдДαΩ٣語 \u{a0}\n\u{80}\u{d7ff}\u{e000}😀\u{10ffff}"
                .chars()
                .collect();
        let mut random = fastrand::Rng::with_seed(8);
        let mut compiler = PatternCompiler::default();
        for text in expressions {
            for case in [Case::Sensitive, Case::Insensitive] {
                let pattern = compiler.compile(text, case).unwrap();
                assert!(pattern.alphabet.is_some(), "{text}");
                let whole = build_anchored(parse(text, case).unwrap()).unwrap();
                let mut matches = 0;
                for _ in 0..3000 {
                    let mut value = random.choice(["", "", "c7-", "ks"]).unwrap().to_owned();
                    for _ in 0..random.usize(1..4) {
                        value.push(*random.choice(&characters).unwrap());
                    }
                    let expected = whole.is_match(&value);
                    assert_eq!(
                        pattern.matches(value.as_bytes()),
                        expected,
                        "{text} {value:?}"
                    );
                    matches += usize::from(expected);
                }
                assert!(matches > 0, "{text} was never matched");
            }
        }
    }

    #[test]
    fn a_match_covers_the_whole_value() {
        let mut compiler = PatternCompiler::default();
        let pattern = compiler.compile("a|b.", Case::Sensitive).unwrap();
        assert!(pattern.matches(b"a") && pattern.matches(b"b\n") && pattern.matches(b"b\xff"));
        assert!(!pattern.matches(b"ab") && !pattern.matches(b"a\n") && !pattern.matches(b"A"));
    }

    #[test]
    fn a_thousand_expressions_with_word_classes_stay_small() {
        let mut compiler = PatternCompiler::default();
        for number in 0..1000 {
            let text = format!(r"c{number}-\w{{1,16}}");
            compiler.compile(&text, Case::Insensitive).unwrap();
        }
        assert!(compiler.used_bytes < 16 << 20, "{}", compiler.used_bytes);
    }

    #[test]
    fn memory_is_bounded_for_one_expression_and_for_all() {
        let mut compiler = PatternCompiler::default();
        let error = compiler
            .compile("a{1000}{1000}", Case::Sensitive)
            .unwrap_err();
        assert!(error.contains("more than 10 MiB"), "{error}");

        let mut texts = (0..100).map(|number| format!("a{{1000}}{{100}}{number}"));
        let error = texts.find_map(|text| compiler.compile(&text, Case::Sensitive).err());
        assert!(error.unwrap().contains("more than 128 MiB"));
    }
}
