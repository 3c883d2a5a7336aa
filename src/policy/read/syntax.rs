//! Puts the YAML parser's errors into words that say what to change, at the place to change it.

use granit_parser::{ErrorKind, Marker, ScanError};

use super::budget::MAX_DEPTH;
use super::node::Position;

const TAB_CAUSE: &str = "a tab indents this line; YAML indents with spaces only";

const QUOTING_ADVICE: &str =
    "put text in quotes if it has a comma, a brace or a bracket, as in `\"/v1/{id}\"`";

pub(super) struct SyntaxError {
    pub position: Position,
    pub cause: String,
}

impl SyntaxError {
    /// The parser stops where it cannot go on, which may be a line away from a character that cannot
    /// be seen. So this looks for such a character in the text.
    pub fn explain(error: &ScanError, text: &str) -> Self {
        let position = position_of(error.marker());
        let kind = error.kind();
        if let Some(position) = tab_to_blame(kind, position, text) {
            let cause = TAB_CAUSE.to_owned();
            return Self { position, cause };
        }
        if let Some(explained) = odd_space_near(position, text) {
            return explained;
        }
        let cause = match kind {
            // The parser reads ahead in a line, so it can meet its own, higher bound first.
            ErrorKind::RecursionLimitExceeded => too_deep(),
            ErrorKind::ExpectedFlowMappingSeparator => {
                format!("expected `,` or `}}` here; {QUOTING_ADVICE}")
            }
            ErrorKind::ExpectedFlowSequenceSeparator => {
                format!("expected `,` or `]` here; {QUOTING_ADVICE}")
            }
            ErrorKind::SimpleKeyExpected => {
                "expected `key: value`, with a space after the colon".to_owned()
            }
            ErrorKind::MappingValueNotAllowed => {
                "a `key: value` cannot stand here; check the indentation and the line above, or \
                 put text that has `: ` in quotes"
                    .to_owned()
            }
            ErrorKind::ExpectedBlockMappingKey => format!(
                "expected a key that lines up with those above; check the indentation, or \
                 {QUOTING_ADVICE}"
            ),
            ErrorKind::UnknownAnchor | ErrorKind::MissingAnchorOrAliasName => {
                "this names no anchor; put text that starts with `*` or `&` in quotes".to_owned()
            }
            ErrorKind::CommentNotSeparated => "a comment needs a space before its `#`".to_owned(),
            _ => error.info(),
        };
        Self { position, cause }
    }
}

pub(super) fn too_deep() -> String {
    format!("lists and maps nest more than {MAX_DEPTH} deep")
}

pub(super) fn position_of(marker: &Marker) -> Position {
    position_at(marker.line(), marker.col())
}

/// Text that was copied from a web page often has these. They look like the spaces and line breaks
/// that give YAML its structure, but become part of a key or a value.
pub(super) fn is_odd_space(character: char) -> bool {
    character.is_whitespace() && !character.is_ascii()
}

pub(super) fn odd_space_cause(character: char) -> String {
    let (name, replacement) = match character {
        '\u{a0}' | '\u{202f}' => ("a no-break space", "space"),
        _ if is_odd_line_break(character) => ("a Unicode line break", "line break"),
        _ => ("a Unicode space", "space"),
    };
    let code = u32::from(character);
    format!("this has {name} (U+{code:04X}); write an ordinary {replacement}")
}

fn is_odd_line_break(character: char) -> bool {
    matches!(character, '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn position_at(line: usize, characters_before: usize) -> Position {
    Position {
        line: u32::try_from(line).unwrap_or(u32::MAX),
        column: u32::try_from(characters_before + 1).unwrap_or(u32::MAX),
    }
}

/// The lines that are neither blank nor a comment, each with its number.
fn content_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    (1..).zip(lines).filter(|(_, line)| {
        let content = line.trim_ascii_start();
        !content.is_empty() && !content.starts_with('#')
    })
}

/// The reported line and the one before it.
fn lines_near(reported: Position, text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut last_two = [None, None];
    for line in content_lines(text).take_while(|(number, _)| *number <= reported.line as usize) {
        last_two = [last_two[1], Some(line)];
    }
    last_two.into_iter().flatten()
}

fn tab_to_blame(kind: &ErrorKind, reported: Position, text: &str) -> Option<Position> {
    match kind {
        // The parser reports the start of the value that comes before the tab.
        ErrorKind::TabInPlainScalar => content_lines(text)
            .filter(|(number, _)| *number > reported.line as usize)
            .find_map(indenting_tab),
        // Tabs may indent JSON, so an error within brackets is not among these.
        ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabNotAllowed
        | ErrorKind::TabAtBlockScalarStart
        | ErrorKind::InvalidIndentation
        | ErrorKind::MappingValueNotAllowed
        | ErrorKind::BlockSequenceEntryNotAllowed
        | ErrorKind::ExpectedBlockMappingKey
        | ErrorKind::ExpectedBlockSequenceEntry => {
            lines_near(reported, text).find_map(indenting_tab)
        }
        _ => None,
    }
}

fn indenting_tab((number, line): (usize, &str)) -> Option<Position> {
    let after_spaces = line.trim_start_matches(' ');
    let spaces = line.len() - after_spaces.len();
    after_spaces
        .starts_with('\t')
        .then(|| position_at(number, spaces))
}

fn odd_space_near(reported: Position, text: &str) -> Option<SyntaxError> {
    lines_near(reported, text).find_map(|(number, line)| {
        let (characters_before, character) = odd_space_in_structure(line)?;
        Some(SyntaxError {
            position: position_at(number, characters_before),
            cause: odd_space_cause(character),
        })
    })
}

/// Finds an odd space that indents the line or follows punctuation, or an odd line break. One
/// between two words is only text.
fn odd_space_in_structure(line: &str) -> Option<(usize, char)> {
    let before_comment = line.split(" #").next().unwrap_or(line);
    let mut last_visible = None;
    for (index, character) in before_comment.chars().enumerate() {
        let is_in_structure = last_visible.is_none_or(|last| ":-,{}[]".contains(last));
        if is_odd_line_break(character) || (is_odd_space(character) && is_in_structure) {
            return Some((index, character));
        }
        if !character.is_whitespace() {
            last_visible = Some(character);
        }
    }
    None
}
