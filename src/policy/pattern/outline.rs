//! What all matches of a regular expression have in common, so that one which can match no value of
//! its attribute can be refused.

use regex_syntax::hir::Hir;
use regex_syntax::hir::literal::{ExtractKind, Extractor, Literal};

/// Each of these is true only if it is certain.
#[derive(Debug)]
pub struct Outline {
    /// It matches nothing, or only the empty text.
    pub matches_no_value: bool,
    /// No match starts with `/`.
    pub lacks_leading_slash: bool,
    /// Every match ends with `/`, and is more than just that.
    pub has_trailing_slash: bool,
}

impl Outline {
    pub(super) fn of(expression: &Hir) -> Self {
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
        }
    }
}
