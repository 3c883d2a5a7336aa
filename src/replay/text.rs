//! The text formats of access logs: combined, and Envoy's default.

use memchr::{memchr, memchr2};

use super::formats::{KNOWN, number};
use crate::policy::parse_address;

/// In the order of [`KNOWN`].
type Values<'a> = [&'a [u8]; KNOWN.len()];

pub fn values(line: &[u8]) -> Option<Values<'_>> {
    if line.starts_with(b"[") {
        envoy(line)
    } else {
        combined(line)
    }
}

/// The words of a line. One in quotes or brackets may hold spaces.
struct Words<'a>(&'a [u8]);

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let text = self.0.trim_ascii_start();
        let (start, end) = match text.first()? {
            b'[' => (1, memchr(b']', text)?),
            b'"' => {
                let mut end = 1;
                loop {
                    end += memchr2(b'"', b'\\', text.get(end..)?)?;
                    if text[end] == b'"' {
                        break (1, end);
                    }
                    end += 2;
                }
            }
            _ => (
                0,
                text.iter()
                    .position(|byte| *byte == b' ')
                    .unwrap_or(text.len()),
            ),
        };
        self.0 = text.get(end + start..)?;
        text.get(start..end)
    }
}

fn method_and_path(request: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts = request.split(|byte| *byte == b' ');
    parts.next().zip(parts.next())
}

fn is_status(word: &&[u8]) -> bool {
    !word.is_empty() && word.iter().all(u8::is_ascii_digit)
}

/// It may start with the virtual host, and end with X-Forwarded-For and the seconds taken.
fn combined(line: &[u8]) -> Option<Values<'_>> {
    let (who, rest) = line.split_at(memchr::memmem::find(line, b" [")?);
    let mut who = who.split(|byte| *byte == b' ');
    let (first, second) = (who.next()?, who.next()?);
    let has_host = second != b"-" && parse_address(second).is_some();
    let (host, address, user) = if has_host {
        (first, second, who.nth(1)?)
    } else {
        (&b""[..], first, who.next()?)
    };

    let mut words = Words(rest);
    let (time, (method, path), status) = (
        words.next()?,
        method_and_path(words.next()?)?,
        words.next().filter(is_status)?,
    );
    let (agent, mut seconds, mut forwarded) =
        (words.nth(2).unwrap_or_default(), &b""[..], &b""[..]);
    for word in words.take(2) {
        match number(word) {
            Some(_) if word.contains(&b'.') && seconds.is_empty() => seconds = word,
            None if forwarded.is_empty() => forwarded = word,
            _ => {}
        }
    }
    Some([
        time, b"", seconds, status, method, path, address, forwarded, user, agent, host,
    ])
}

/// Envoy appends its client to X-Forwarded-For, so the last entry is the address.
fn envoy(line: &[u8]) -> Option<Values<'_>> {
    let mut words = Words(line);
    let (time, (method, path), status) = (
        words.next()?,
        method_and_path(words.next()?)?,
        words.next().filter(is_status)?,
    );
    let milliseconds = words.nth(3).filter(is_status)?;
    let (chain, agent, host) = (words.nth(1)?, words.next()?, words.nth(1)?);
    let mut hops = chain.rsplitn(2, |byte| *byte == b',');
    let (address, forwarded) = (hops.next()?.trim_ascii(), hops.next().unwrap_or_default());
    // Other layouts, such as Istio's, have more words, and would be misread.
    (words.count() == 1).then_some([
        time,
        milliseconds,
        b"",
        status,
        method,
        path,
        address,
        forwarded,
        b"",
        agent,
        host,
    ])
}
