//! The text formats of access logs: combined, and Envoy's default.

use memchr::{memchr, memchr2, memmem};

use super::entry::Standard;
use crate::policy::parse_address;

/// The fields of one line. Those that its format lacks are empty.
#[derive(Default)]
pub struct TextLine<'a> {
    time: &'a [u8],
    duration_ms: &'a [u8],
    duration_s: &'a [u8],
    status: &'a [u8],
    method: &'a [u8],
    path: &'a [u8],
    remote_address: &'a [u8],
    forwarded_for: &'a [u8],
    user: &'a [u8],
    user_agent: &'a [u8],
    host: &'a [u8],
}

impl<'a> TextLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        if line.starts_with(b"[") {
            Self::envoy(line)
        } else {
            Self::combined(line)
        }
    }

    pub fn get(&self, field: Standard) -> &'a [u8] {
        match field {
            Standard::Time => self.time,
            Standard::DurationMs => self.duration_ms,
            Standard::DurationS => self.duration_s,
            Standard::Status => self.status,
            Standard::Method => self.method,
            Standard::Path => self.path,
            Standard::RemoteAddress => self.remote_address,
            Standard::ForwardedFor => self.forwarded_for,
            Standard::User => self.user,
            Standard::UserAgent => self.user_agent,
            Standard::Host => self.host,
        }
    }

    /// Reads the part that both formats have: `[TIME] "METHOD PATH PROTOCOL" STATUS`.
    fn time_request_and_status(words: &mut Words<'a>) -> Option<Self> {
        let time = words.next()?;
        let mut request = words.next()?.split(|byte| *byte == b' ');
        let method = request.next()?;
        let path = request.next()?;
        let status = words.next().filter(|word| is_digits(word))?;
        Some(Self {
            time,
            method,
            path,
            status,
            ..Self::default()
        })
    }

    /// Reads `ADDRESS IDENT USER [TIME] "REQUEST" STATUS BYTES "REFERER" "AGENT"`. The line may also
    /// start with the virtual host, and end with X-Forwarded-For and the seconds taken, in any order.
    fn combined(text: &'a [u8]) -> Option<Self> {
        let (before_time, from_time) = text.split_at(memmem::find(text, b" [")?);
        let mut words = Words(from_time);
        let mut line = Self::time_request_and_status(&mut words)?;

        let mut leading = before_time.split(|byte| *byte == b' ');
        let first = leading.next()?;
        let second = leading.next()?;
        let starts_with_host = second != b"-" && parse_address(second).is_some();
        if starts_with_host {
            line.host = first;
            line.remote_address = second;
            let _ident = leading.next();
        } else {
            line.remote_address = first;
        }
        line.user = leading.next()?;

        let _bytes = words.next();
        let _referer = words.next();
        line.user_agent = words.next().unwrap_or_default();
        for word in words.take(2) {
            match number(word) {
                Some(_) if word.contains(&b'.') && line.duration_s.is_empty() => {
                    line.duration_s = word
                }
                None if line.forwarded_for.is_empty() => line.forwarded_for = word,
                _ => {}
            }
        }
        Some(line)
    }

    fn envoy(text: &'a [u8]) -> Option<Self> {
        let mut words = Words(text);
        let mut line = Self::time_request_and_status(&mut words)?;
        let _response_flags = words.next()?;
        let _bytes_received = words.next()?;
        let _bytes_sent = words.next()?;
        line.duration_ms = words.next().filter(|word| is_digits(word))?;
        let _upstream_time = words.next()?;
        let forwarded_for = words.next()?;
        line.user_agent = words.next()?;
        let _request_id = words.next()?;
        line.host = words.next()?;
        let _upstream_host = words.next()?;
        // Other layouts, such as Istio's, have more words, and would be misread.
        if words.next().is_some() {
            return None;
        }

        // Envoy appends its own client to X-Forwarded-For, so the last hop is the remote address.
        let mut hops = forwarded_for.rsplitn(2, |byte| *byte == b',');
        line.remote_address = hops.next()?.trim_ascii();
        line.forwarded_for = hops.next().unwrap_or_default();
        Some(line)
    }
}

/// The words of a line. One in quotes or brackets may hold spaces, and is given without them.
struct Words<'a>(&'a [u8]);

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let text = self.0.trim_ascii_start();
        let closing = match text.first()? {
            b'[' => memchr(b']', text)?,
            b'"' => closing_quote(text)?,
            _ => {
                let end = text.iter().position(|byte| *byte == b' ');
                let (word, rest) = text.split_at(end.unwrap_or(text.len()));
                self.0 = rest;
                return Some(word);
            }
        };
        self.0 = &text[closing + 1..];
        Some(&text[1..closing])
    }
}

/// Finds the quote that ends the word with which `text` starts. A backslash escapes the next byte.
fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut index = 1;
    loop {
        index += memchr2(b'"', b'\\', text.get(index..)?)?;
        if text[index] == b'"' {
            return Some(index);
        }
        index += 2;
    }
}

fn is_digits(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(u8::is_ascii_digit)
}

pub fn number(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENVOY: &str =
        r#"[T] "GET /a HTTP/2" 200 - 0 5 9 1 "10.0.0.1, 192.0.2.1" "curl" "id" "api" "-""#;

    /// All fields in their order, with bars between them.
    fn fields(line: &str) -> Option<String> {
        let line = TextLine::parse(line.as_bytes())?;
        let values = Standard::ALL.map(|field| String::from_utf8_lossy(line.get(field)));
        Some(values.join("|"))
    }

    #[test]
    fn a_combined_line_may_have_quotes_within_quotes() {
        let line = r#"192.0.2.1 - una [T +0] "GET /a HTTP/1.1" 200 5 "-" "a \"b\" c""#;
        assert_eq!(
            fields(line).unwrap(),
            r#"T +0|||200|GET|/a|192.0.2.1||una|a \"b\" c|"#
        );
    }

    #[test]
    fn a_combined_line_may_add_the_host_the_forwarded_address_and_the_duration() {
        for ending in [r#""10.0.0.1" 0.25"#, r#"0.25 "10.0.0.1""#] {
            let line =
                format!(r#"api 192.0.2.1 - una [T] "GET /a HTTP/1.1" 200 5 "-" "curl" {ending}"#);
            assert_eq!(
                fields(&line).unwrap(),
                "T||0.25|200|GET|/a|192.0.2.1|10.0.0.1|una|curl|api"
            );
        }
    }

    #[test]
    fn envoys_last_hop_is_the_remote_address() {
        assert_eq!(
            fields(ENVOY).unwrap(),
            "T|9||200|GET|/a|192.0.2.1|10.0.0.1||curl|api"
        );
    }

    #[test]
    fn other_layouts_and_cut_lines_are_refused() {
        assert_eq!(fields(&format!("{ENVOY} outbound")), None);
        for end in 0..ENVOY.len() {
            assert_eq!(fields(&ENVOY[..end]), None, "{}", &ENVOY[..end]);
        }
    }
}
