//! Brings the spellings of a name or a UUID to one, so that a caller cannot get a fresh count by
//! respelling it.

use std::borrow::Cow;

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;
use uuid::Uuid;

/// Trims a value and folds its case. Unicode text is also normalised, and loses the characters
/// that cannot be seen.
pub(super) fn fold(value: &[u8]) -> Cow<'_, [u8]> {
    let value = value.trim_ascii();
    if !value.is_ascii()
        && let Ok(text) = str::from_utf8(value)
    {
        let caseless = text.nfkc().default_case_fold();
        let folded: String = caseless.filter(|c| !is_invisible(*c)).nfkc().collect();
        return Cow::Owned(folded.trim().as_bytes().to_vec());
    }
    // `any` would stop early, which keeps the compiler from testing many bytes at once.
    let has_uppercase = value
        .iter()
        .fold(false, |found, byte| found | byte.is_ascii_uppercase());
    if has_uppercase {
        Cow::Owned(value.to_ascii_lowercase())
    } else {
        Cow::Borrowed(value)
    }
}

/// The soft hyphen, the zero-width characters and the direction marks.
fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'
    )
}

/// Writes a UUID in lower case with hyphens, and leaves any other value as it is.
pub(super) fn normalise_uuid(value: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    // The shortest form has only the digits, and the longest starts with `urn:uuid:`.
    if !(32..=45).contains(&value.len()) {
        return value;
    }
    match Uuid::try_parse_ascii(&value.to_ascii_lowercase()) {
        Ok(uuid) => Cow::Owned(uuid.to_string().into_bytes()),
        Err(_) => value,
    }
}
