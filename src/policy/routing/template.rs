//! Reads a route's `match`, such as `POST /v1/payments/{object}` or `GET,PUT /files/{*rest}`.

use super::{method, path};
use crate::policy::spelling::fold;

/// Matching uses the stack for each segment.
const MAX_SEGMENTS: usize = 64;

const CAPTURE_ADVICE: &str = "write `{name}` for one whole segment and `{*name}` for the rest";

pub struct Template {
    /// Normalised. Without any, the template is for every method.
    pub methods: Vec<Vec<u8>>,
    pub segments: Vec<Segment>,
}

pub enum Segment {
    /// Folded.
    Literal(Vec<u8>),
    /// `{name}`, perhaps with text around it.
    Capture { name: String, affixes: Affixes },
    /// `{*name}`, which is always last.
    Rest { name: String },
}

/// The folded text before and after a capture in its segment, as in `v{version}.json`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Affixes {
    prefix: Vec<u8>,
    suffix: Vec<u8>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::parse_parts(text).map_err(|cause| format!("`{text}`: {cause}"))
    }

    fn parse_parts(text: &str) -> Result<Self, String> {
        let (before_path, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        if path.is_empty() || !(before_path.is_empty() || before_path.ends_with(' ')) {
            return Err("a path starts with `/`, as in `GET /v1/users/{id}`".into());
        }
        let methods = before_path
            .split([' ', ',', '|'])
            .filter(|word| !matches!(*word, "" | "*"))
            .map(method::parse)
            .collect::<Result<_, _>>()?;

        // Each capture becomes a plain letter, since only the text around them is a path.
        let mut outside_captures = String::new();
        let mut rest = path;
        while let Some((before, _, after)) = split_capture(rest) {
            if before.ends_with('$') {
                return Err(CAPTURE_ADVICE.into());
            }
            outside_captures.push_str(before);
            outside_captures.push('x');
            rest = after;
        }
        outside_captures.push_str(rest);
        refuse_foreign_syntax(&outside_captures, CAPTURE_ADVICE)?;
        if path.contains(['?', '#']) {
            return Err(CAPTURE_ADVICE.into());
        }

        let mut segments = Vec::new();
        for segment in path::segments(path.as_bytes()) {
            if matches!(segments.last(), Some(Segment::Rest { .. })) {
                return Err("`{*name}` takes the rest of the path, so it comes last".into());
            }
            segments.push(Segment::parse(&segment)?);
        }
        if segments.len() > MAX_SEGMENTS {
            return Err(format!("a path has at most {MAX_SEGMENTS} segments"));
        }
        Ok(Self { methods, segments })
    }
}

impl Segment {
    fn parse(segment: &[u8]) -> Result<Self, String> {
        let text = String::from_utf8_lossy(segment);
        let Some((prefix, inside, suffix)) = split_capture(&text) else {
            // The braces of a capture that has a slash in it end up in different segments.
            if text.contains(['{', '}']) {
                return Err(CAPTURE_ADVICE.into());
            }
            return Ok(Self::Literal(fold(segment).into_owned()));
        };
        if suffix.contains('{') {
            return Err(
                "a segment has at most one capture; write one `{name}` for all of it".into(),
            );
        }
        let name = inside.trim_start_matches('*').trim().to_owned();
        // Other routers write `{id:[0-9]+}`, `{proxy+}`, `{rest...}` and `{name=**}`.
        let is_plain = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || !name.chars().all(is_plain) || name.ends_with('.') {
            return Err(CAPTURE_ADVICE.into());
        }
        let affixes = Affixes {
            prefix: fold(prefix.as_bytes()).into_owned(),
            suffix: fold(suffix.as_bytes()).into_owned(),
        };
        if !inside.starts_with('*') {
            Ok(Self::Capture { name, affixes })
        } else if affixes.is_empty() {
            Ok(Self::Rest { name })
        } else {
            Err(
                "`{*name}` stands alone in its segment; only `{name}` may have text around it"
                    .into(),
            )
        }
    }

    /// The name that it captures, if it does.
    pub fn capture(&self) -> Option<&str> {
        match self {
            Self::Literal(_) => None,
            Self::Capture { name, .. } | Self::Rest { name } => Some(name),
        }
    }
}

impl Affixes {
    pub fn is_empty(&self) -> bool {
        self.prefix.is_empty() && self.suffix.is_empty()
    }

    /// Of two that fit a segment, the one with more text wins, and then the longer prefix.
    pub fn precedence(&self) -> (usize, usize) {
        (self.prefix.len() + self.suffix.len(), self.prefix.len())
    }

    /// What stands between them in a segment, unless they are not there or it is empty.
    pub fn strip<'s>(&self, segment: &'s [u8]) -> Option<&'s [u8]> {
        let (start, rest) = segment.split_at_checked(self.prefix.len())?;
        let (inside, end) = rest.split_at(rest.len().checked_sub(self.suffix.len())?);
        let fits =
            start.eq_ignore_ascii_case(&self.prefix) && end.eq_ignore_ascii_case(&self.suffix);
        (fits && !inside.is_empty()).then_some(inside)
    }
}

/// The text before the first `{…}`, in it, and after it.
fn split_capture(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once('{')?;
    let (inside, after) = rest.split_once('}')?;
    Some((before, inside, after))
}

/// Refuses a path in a policy that was meant as a wildcard, a regex or another router's parameter.
/// Taken literally, it would match no request. `advice` says what to write for such a path.
pub fn refuse_foreign_syntax(path: &str, advice: &str) -> Result<(), String> {
    let path = path.trim();
    let is_pattern = path.contains(['*', '{', '}', '<', '>', '[', ']', '\\', '^', '|', '"', '`'])
        || path.contains("/:")
        || path.contains(".+")
        || path.ends_with("/...")
        || path.ends_with('$');
    if is_pattern {
        return Err(advice.to_owned());
    }
    if path.contains(['?', '#']) {
        return Err("a path is matched without its query".into());
    }
    if path.contains(" /") || path.contains(",/") {
        return Err("give one path here, and nothing else; for several write `[/a, /b]`".into());
    }
    let mut later_words = path.split(' ').skip(1);
    if later_words.any(|word| method::is_standard(word) || word.starts_with("HTTP/")) {
        return Err("nothing follows the path; a route is written as `GET /v1/users`".into());
    }
    Ok(())
}
