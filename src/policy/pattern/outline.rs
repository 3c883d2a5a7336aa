//! What all matches of a regular expression have in common, so that one which can match no value of
//! its attribute can be refused.

use regex_syntax::hir::literal::{ExtractKind, Extractor, Literal};
use regex_syntax::hir::{Class, Hir, HirKind};

/// Each of these but the last is true only if it is certain.
#[derive(Debug)]
pub struct Outline {
    /// It matches nothing, or only the empty text.
    pub matches_no_value: bool,
    /// No match starts with `/`.
    pub lacks_leading_slash: bool,
    /// Every match ends with `/`, and is more than just that.
    pub has_trailing_slash: bool,
    /// It seems to be written for a URL with its query.
    pub looks_for_a_query: bool,
}

impl Outline {
    pub(super) fn of(text: &str, expression: &Hir) -> Self {
        // The extractor lists the ways in which a match can start or end, unless they are too many.
        let holds_for_all = |kind, test: fn(&[u8]) -> bool| {
            let extracted = Extractor::new().kind(kind).extract(expression);
            let literals = extracted.literals();
            literals.is_some_and(|literals| literals.iter().map(Literal::as_bytes).all(test))
        };
        let starts_otherwise = |start: &[u8]| start.first().is_some_and(|byte| *byte != b'/');
        let ends_with_slash = |end: &[u8]| end.ends_with(b"/");
        let properties = expression.properties();
        Self {
            matches_no_value: *expression == Hir::fail() || properties.maximum_len() == Some(0),
            lacks_leading_slash: holds_for_all(ExtractKind::Prefix, starts_otherwise),
            has_trailing_slash: properties.minimum_len() > Some(1)
                && holds_for_all(ExtractKind::Suffix, ends_with_slash),
            looks_for_a_query: needs_a_query_mark(expression) || has_pasted_query(text),
        }
    }
}

/// Whether every match has a `?` or a `#`. A class such as `[?&]` counts as one.
fn needs_a_query_mark(expression: &Hir) -> bool {
    match expression.kind() {
        HirKind::Literal(literal) => literal.0.iter().any(|byte| b"?#".contains(byte)),
        HirKind::Class(Class::Unicode(class)) => {
            let mut characters = class.iter().flat_map(|range| range.start()..=range.end());
            characters.all(|character| "?#&".contains(character))
        }
        HirKind::Repetition(repetition) => {
            repetition.min > 0 && needs_a_query_mark(&repetition.sub)
        }
        HirKind::Capture(group) => needs_a_query_mark(&group.sub),
        HirKind::Concat(parts) => parts.iter().any(needs_a_query_mark),
        HirKind::Alternation(parts) => parts.iter().all(needs_a_query_mark),
        HirKind::Class(Class::Bytes(_)) | HirKind::Look(_) | HirKind::Empty => false,
    }
}

/// Whether it has `?name=` as in `/search?q=1`, where the `?` only makes the `h` optional.
fn has_pasted_query(text: &str) -> bool {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    text.match_indices('?').any(|(index, _)| {
        let after = &text[index + 1..];
        let after_name = after.trim_start_matches(is_in_name);
        let has_parameter = after_name.len() < after.len() && after_name.starts_with('=');
        has_parameter && !text[..index].ends_with('\\')
    })
}
