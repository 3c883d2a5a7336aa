//! Reads a request's path as the servers behind the gateway will, so that no spelling of it
//! escapes its route.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::policy::attribute::fold;

pub type Segments<'a> = Vec<Cow<'a, [u8]>>;

/// Decoded segments, without the query, `;` parameters, empty segments and dot segments.
pub fn segments(target: &[u8]) -> Segments<'_> {
    resolved(parts(target).map(|part| {
        percent_decode(part.split(|byte| *byte == b';').next().unwrap_or_default()).into()
    }))
}

/// How a server reads the path that takes dots and `;` as they are, if that may differ.
pub fn taken_literally(target: &[u8]) -> Option<Segments<'_>> {
    let decoded = || {
        parts(target)
            .filter(|part| !part.is_empty())
            .map(|part| Cow::from(percent_decode(part)))
    };
    decoded()
        .any(|part| part.contains(&b';') || part.iter().all(|byte| *byte == b'.'))
        .then(|| decoded().collect())
}

fn parts(target: &[u8]) -> impl Iterator<Item = &[u8]> {
    let path = target
        .trim_ascii()
        .split(|byte| matches!(byte, b'?' | b'#'))
        .next()
        .unwrap_or_default();
    let mut parts = path.split(|byte| *byte == b'/');
    // A target may be a whole URL.
    if parts
        .clone()
        .next()
        .is_some_and(|scheme| scheme.ends_with(b":"))
    {
        parts.nth(2);
    }
    parts
}

fn is_slash(byte: &u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

/// Some servers take `%2F` and a backslash for a slash, and others do not. This is how the first
/// kind reads the segments, if that differs.
pub fn split_further(segments: &Segments<'_>) -> Option<Segments<'static>> {
    let parts = segments.iter().flat_map(|segment| segment.split(is_slash));
    segments
        .iter()
        .any(|segment| segment.iter().any(is_slash))
        .then(|| resolved(parts.map(|part| Cow::Owned(part.to_vec()))))
}

/// Whether a `..` hides behind such a slash, so that the two kinds of server go to unrelated places.
pub fn is_two_faced(segments: &Segments<'_>) -> bool {
    segments
        .iter()
        .any(|segment| segment.split(is_slash).any(|part| part == b".."))
}

fn resolved<'a>(parts: impl Iterator<Item = Cow<'a, [u8]>>) -> Segments<'a> {
    let mut segments = Vec::new();
    for part in parts {
        match &*part {
            b"" | b"." => {}
            b".." => drop(segments.pop()),
            _ => segments.push(part),
        }
    }
    segments
}

/// The one spelling that conditions and counters see.
pub fn canonical(segments: &Segments<'_>) -> Vec<u8> {
    let mut path = Vec::new();
    for segment in split_further(segments).as_ref().unwrap_or(segments) {
        path.push(b'/');
        path.extend_from_slice(&fold(segment));
    }
    if path.is_empty() { b"/".to_vec() } else { path }
}
