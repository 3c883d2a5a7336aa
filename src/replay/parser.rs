//! Makes an entry of one line of an access log: combined, Envoy's default, or JSON.

use std::borrow::Cow;

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::entry::{Entry, Standard, Values};
use super::fields::Fields;
use super::text::{TextLine, number};
use crate::json::{Members, Text};
use crate::time::{DAY, MILLISECOND, Micros, SECOND, UnixTime};

/// A duration of a day or more is taken for a mistake, and ignored.
const MAX_DURATION: Micros = DAY;
/// As seconds since 1970 this would be past the year 5000, so from here on a time is milliseconds.
const FIRST_TIME_IN_MILLISECONDS: f64 = 1e11;

pub struct Parser<'f> {
    fields: &'f Fields,
    /// Neighbouring lines mostly have the same time, so the last one is kept with its text.
    last_time: Option<UnixTime>,
    last_time_text: Vec<u8>,
}

impl<'f> Parser<'f> {
    pub fn new(fields: &'f Fields) -> Self {
        Self {
            fields,
            last_time: None,
            last_time_text: Vec::new(),
        }
    }

    /// The error says why the line is unreadable.
    pub fn parse(&mut self, line: &[u8]) -> Result<Entry, &'static str> {
        let values = self.values(line)?;
        let time = self
            .time(values.get(Standard::Time))
            .ok_or("it has no time that can be read; see --field time=FIELD")?;
        if values.get(Standard::Path).is_empty() && !self.fields.includes("route") {
            return Err("it has no path; see --field path=FIELD");
        }
        let duration = parse_duration(values.get(Standard::DurationMs), MILLISECOND)
            .or_else(|| parse_duration(values.get(Standard::DurationS), SECOND));
        Ok(Entry {
            time,
            duration,
            values,
        })
    }

    fn values(&self, line: &[u8]) -> Result<Values, &'static str> {
        let fields = self.fields.all();
        let mut values = Values::with_capacity(fields.len(), line.len());
        if line.starts_with(b"{") {
            // A byte that is not UTF-8 spoils only the value that holds it, and not the whole line.
            let line = String::from_utf8_lossy(line);
            let object = serde_json::from_str(&line).map_err(|_| "it is not valid JSON")?;
            for field in fields {
                let value = field
                    .json_names
                    .iter()
                    .find_map(|name| look_up(&object, name));
                values.push(&value.unwrap_or_default());
            }
        } else {
            let line =
                TextLine::parse(line).ok_or("it is not in the combined format, Envoy's or JSON")?;
            for field in fields {
                let value = field.text_source.map(|source| line.get(source));
                values.push(value.unwrap_or_default());
            }
        }
        Ok(values)
    }

    fn time(&mut self, text: &[u8]) -> Option<UnixTime> {
        if self.last_time_text != text {
            text.clone_into(&mut self.last_time_text);
            self.last_time = parse_time(text);
        }
        self.last_time
    }
}

/// Reads RFC 3339, the combined format's time, or seconds or milliseconds since 1970.
fn parse_time(text: &[u8]) -> Option<UnixTime> {
    let time = match number(text) {
        Some(count) if count > 0.0 => {
            let unit = if count < FIRST_TIME_IN_MILLISECONDS {
                SECOND
            } else {
                MILLISECOND
            };
            Timestamp::from_microsecond((count * unit as f64) as i64).ok()?
        }
        Some(_) => return None,
        None if text.contains(&b'/') => Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).ok()?,
        None => str::from_utf8(text).ok()?.parse().ok()?,
    };
    (time >= Timestamp::UNIX_EPOCH).then(|| time.into())
}

fn parse_duration(text: &[u8], unit: Micros) -> Option<Micros> {
    let duration = number(text)? * unit as f64;
    let is_plausible = (0.0..MAX_DURATION as f64).contains(&duration);
    is_plausible.then_some(duration as Micros)
}

/// Finds a member that is not null. A name with dots may also be a path into nested objects.
fn look_up<'a>(object: &Members<'a, &'a RawValue>, name: &str) -> Option<Cow<'a, [u8]>> {
    let Some(value) = object.get(name) else {
        let dot = name.bytes().position(|byte| byte == b'.')?;
        let nested = serde_json::from_str(object.get(&name[..dot])?.get()).ok()?;
        return look_up(&nested, &name[dot + 1..]);
    };
    if value.get() == "null" {
        return None;
    }
    let Text(text) = Text::of::<serde_json::Error>(value).ok()?;
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The line's attributes as `name=value` words, or why it is unreadable.
    fn attributes(mappings: &[(&str, &str)], line: &[u8]) -> Result<String, &'static str> {
        let mappings: Vec<_> = mappings
            .iter()
            .map(|&(name, source)| (name.into(), source.into()))
            .collect();
        let fields = Fields::new(&mappings);
        let entry = Parser::new(&fields).parse(line)?;
        let words: Vec<_> = fields
            .attributes(&entry)
            .map(|(name, value)| format!("{name}={}", String::from_utf8_lossy(value)))
            .collect();
        Ok(words.join(" "))
    }

    #[test]
    fn standard_fields_are_listed_in_the_order_of_their_values() {
        for (index, field) in Standard::ALL.into_iter().enumerate() {
            assert_eq!(field as usize, index);
        }
    }

    #[test]
    fn every_way_to_write_a_time_gives_the_same_time() {
        let expected = parse_time(b"2028-03-13T00:00:00Z").unwrap();
        for text in ["1836518400", "1836518400000", "13/Mar/2028:01:00:00 +0100"] {
            assert_eq!(parse_time(text.as_bytes()), Some(expected), "{text}");
        }
        for text in [
            "",
            "0",
            "-5",
            "NaN",
            "inf",
            "1e30",
            "noon",
            "1960-01-01T00:00:00Z",
        ] {
            assert_eq!(parse_time(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn implausible_durations_are_ignored() {
        assert_eq!(parse_duration(b"0.25", SECOND), Some(250 * MILLISECOND));
        for text in ["", "-1", "86400", "NaN"] {
            assert_eq!(parse_duration(text.as_bytes(), SECOND), None, "{text}");
        }
    }

    #[test]
    fn json_members_are_found_by_their_usual_names_and_by_paths() {
        let line = br#"{"time":1,"path":null,"uri":"/a","host":"-","who":{"id":7}}"#;
        assert_eq!(
            attributes(&[("tenant", "who.id")], line).unwrap(),
            "path=/a tenant=7"
        );
    }

    #[test]
    fn a_mapping_takes_a_value_from_a_text_line() {
        let line = br#"192.0.2.1 - acme [13/Mar/2028:00:00:00 +0000] "GET /a HTTP/1.1" 200 5"#;
        assert_eq!(
            attributes(&[("tenant", "remote_user")], line).unwrap(),
            "method=GET path=/a remote_address=192.0.2.1 user=acme tenant=acme"
        );
    }

    #[test]
    fn a_stray_byte_loses_no_json_line() {
        let line = b"{\"time\":1,\"path\":\"/a\",\"user_agent\":\"caf\xe9\"}";
        assert_eq!(
            attributes(&[], line).unwrap(),
            "path=/a user_agent=caf\u{fffd}"
        );
    }

    #[test]
    fn a_line_needs_a_path_unless_a_field_names_its_route() {
        let line = br#"{"time":1,"op":"read"}"#;
        assert!(attributes(&[], line).unwrap_err().contains("no path"));
        assert_eq!(attributes(&[("route", "op")], line).unwrap(), "route=read");
    }
}
