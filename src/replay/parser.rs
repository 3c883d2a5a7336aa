//! Reads one line of an access log: combined, Envoy's default, or JSON.

use std::borrow::Cow;

use jiff::Timestamp;

use serde_json::value::RawValue;

use crate::json::{Members, Text};
use crate::time::{MILLISECOND, Micros, SECOND};

/// The fields of the text formats, with the names that JSON logs often give them.
pub(super) const KNOWN: [&[&str]; 11] = [
    &[
        "time",
        "start_time",
        "timestamp",
        "@timestamp",
        "time_iso8601",
        "time_local",
    ],
    &["duration_ms", "duration"],
    &["duration_s", "request_time"],
    &["status", "response_code"],
    &["method", "request_method"],
    &["path", "request_uri", "uri"],
    &[
        "remote_address",
        "remote_addr",
        "downstream_remote_address",
        "client_ip",
    ],
    &["forwarded_for", "x_forwarded_for", "http_x_forwarded_for"],
    &["user", "remote_user"],
    &["user_agent", "http_user_agent"],
    &["host", "authority"],
];
/// The values before this place are about the request's time and end, and are not its attributes.
const FIRST_ATTRIBUTE: usize = 4;
const STATUS: usize = 3;
const PATH: usize = 5;
const LONGEST_DURATION: f64 = 86_400.0 * SECOND as f64;

/// For each value that is wanted, its name and the fields that may hold it.
pub struct Fields(Vec<Field>);

struct Field {
    name: String,
    in_json: Vec<String>,
    in_text: Option<usize>,
}

/// One request.
pub struct Entry {
    pub time: Micros,
    pub duration: Option<Micros>,
    /// The value of each of [`Fields`], each after its length.
    values: Vec<u8>,
}

impl Entry {
    fn values(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.values[..];
        std::iter::from_fn(move || {
            let (length, tail) = rest.split_first_chunk()?;
            let value;
            (value, rest) = tail.split_at_checked(u32::from_ne_bytes(*length) as usize)?;
            Some(value)
        })
    }

    pub fn status(&self) -> &[u8] {
        self.values().nth(STATUS).unwrap_or_default()
    }
}

impl Fields {
    pub fn new(mapped: Vec<(String, String)>) -> Self {
        let known = KNOWN.iter().enumerate().map(|(place, names)| Field {
            name: names[0].into(),
            in_json: names.iter().map(ToString::to_string).collect(),
            in_text: Some(place),
        });
        let mut fields: Vec<_> = known.collect();
        for (name, source) in mapped {
            let field = Field {
                in_text: KNOWN.iter().position(|names| names.contains(&&*source)),
                in_json: vec![source],
                name,
            };
            match fields.iter_mut().find(|known| known.name == field.name) {
                Some(known) => *known = field,
                None => fields.push(field),
            }
        }
        Self(fields)
    }

    pub fn has(&self, entry: &Entry, name: &str) -> bool {
        self.0
            .iter()
            .zip(entry.values())
            .any(|(field, value)| field.name == name && !value.is_empty())
    }

    pub fn attributes<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.0
            .iter()
            .map(|field| &*field.name)
            .zip(entry.values())
            .skip(FIRST_ATTRIBUTE)
            .filter(|(_, value)| !value.is_empty())
    }
}

pub struct Parser<'f> {
    fields: &'f Fields,
    /// Neighbouring lines mostly have the same time.
    last_time: (Vec<u8>, Option<Micros>),
}

impl<'f> Parser<'f> {
    pub fn new(fields: &'f Fields) -> Self {
        Self {
            fields,
            last_time: Default::default(),
        }
    }

    pub fn parse(&mut self, line: &[u8]) -> Result<Entry, &'static str> {
        let mut values = Vec::with_capacity(line.len() + 4 * self.fields.0.len());
        let mut add = |value: &[u8]| {
            let value = if value == b"-" { b"" } else { value };
            values.extend_from_slice(&(value.len() as u32).to_ne_bytes());
            values.extend_from_slice(value);
        };
        if line.starts_with(b"{") {
            // A stray byte in one value must not cost the line.
            let line = String::from_utf8_lossy(line);
            let object = serde_json::from_str(&line).map_err(|_| "it is not valid JSON")?;
            self.fields.0.iter().for_each(|field| {
                add(&field
                    .in_json
                    .iter()
                    .find_map(|name| look_up(&object, name))
                    .unwrap_or_default())
            });
        } else {
            let found = super::text::values(line)
                .ok_or("it is not in the combined format, Envoy's or JSON")?;
            self.fields
                .0
                .iter()
                .for_each(|field| add(field.in_text.map_or(b"", |place| found[place])));
        }

        let entry = Entry {
            time: 0,
            duration: None,
            values,
        };
        let mut values = entry.values();
        let [time, milliseconds, seconds] = [(); 3].map(|()| values.next().unwrap_or_default());
        if self.last_time.0 != time {
            time.clone_into(&mut self.last_time.0);
            self.last_time.1 = instant(time);
        }
        let time = self
            .last_time
            .1
            .ok_or("it has no time that can be read; see --field time=FIELD")?;
        if entry.values().nth(PATH).is_none_or(<[u8]>::is_empty)
            && self.fields.0.iter().all(|field| field.name != "route")
        {
            return Err("it has no path; see --field path=FIELD");
        }
        let span = |text, unit| {
            number(text)
                .map(|count| count * unit as f64)
                .filter(|span| (0.0..LONGEST_DURATION).contains(span))
        };
        let duration = span(milliseconds, MILLISECOND)
            .or_else(|| span(seconds, SECOND))
            .map(|span| span as Micros);
        drop(values);
        Ok(Entry {
            time,
            duration,
            ..entry
        })
    }
}

pub(super) fn number(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// RFC 3339, the combined format's time, or seconds or milliseconds since 1970.
fn instant(text: &[u8]) -> Option<Micros> {
    let time = match number(text) {
        Some(count) => {
            Timestamp::from_microsecond((count * if count < 1e11 { 1e6 } else { 1e3 }) as i64)
                .ok()
                .filter(|_| count > 0.0)?
        }
        None if text.contains(&b'/') => Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).ok()?,
        None => str::from_utf8(text).ok()?.parse().ok()?,
    };
    time.as_microsecond().try_into().ok()
}

/// A name with dots may also be a path into nested objects.
fn look_up<'a>(object: &Members<'a, &'a RawValue>, name: &str) -> Option<Cow<'a, [u8]>> {
    let Some(value) = object.get(name) else {
        let (outer, inner) = name.split_at(name.bytes().position(|byte| byte == b'.')?);
        return look_up(
            &serde_json::from_str(object.get(outer)?.get()).ok()?,
            &inner[1..],
        );
    };
    let text = Text::of::<serde_json::Error>(value)
        .ok()
        .filter(|_| value.get() != "null")?;
    Some(text.0)
}
