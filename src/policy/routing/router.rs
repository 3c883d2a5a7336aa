//! Routes, and the tree that finds the most specific one for a method and a path.

use std::borrow::Cow;

use foldhash::HashMap;

use super::path::{self, Segments};
use crate::policy::attribute::{AttributeId, AttributeType, Schema, fold};
use crate::policy::domain::{OnFailure, Priority};

const MOST_SEGMENTS: usize = 64;

#[derive(Debug)]
pub struct Route {
    /// Its place among the domain's routes. `other` is 0.
    pub index: usize,
    pub name: String,
    pub cost: u64,
    pub on_failure: OnFailure,
    pub priority: Priority,
}

impl Route {
    /// The route of calls that match no other.
    pub const OTHER: &str = "other";
}

/// What a method and a path amount to.
pub struct RouteMatch<'r, 'a> {
    endpoint: Option<&'r Endpoint>,
    segments: Segments<'a>,
}

impl<'a> RouteMatch<'_, 'a> {
    pub fn route(&self) -> Option<usize> {
        self.endpoint.map(|endpoint| endpoint.route)
    }

    pub fn canonical_path(&self) -> Vec<u8> {
        path::canonical(&self.segments)
    }

    pub fn captures(&self) -> impl Iterator<Item = (AttributeId, Cow<'a, [u8]>)> {
        self.endpoint
            .iter()
            .flat_map(|endpoint| &endpoint.captures)
            .filter_map(|capture| {
                let value = match self.segments.get(capture.segment..)? {
                    rest if capture.takes_rest => Cow::Owned(rest.join(&b'/')),
                    rest => rest.first()?.clone(),
                };
                Some((capture.attribute, value))
            })
    }
}

#[derive(Debug, Default)]
pub struct RouteTree {
    literals: HashMap<Vec<u8>, RouteTree>,
    any_segment: Option<Box<RouteTree>>,
    ends_here: Vec<Endpoint>,
    takes_rest: Vec<Endpoint>,
}

#[derive(Debug)]
struct Endpoint {
    method: Option<Vec<u8>>,
    route: usize,
    cost: u64,
    literals: usize,
    captures: Vec<Capture>,
}

#[derive(Clone, Copy, Debug)]
struct Capture {
    attribute: AttributeId,
    segment: usize,
    takes_rest: bool,
}

pub enum PatternError {
    Malformed(String),
    /// The route with this index has the same pattern.
    Taken(usize),
}

impl RouteTree {
    /// Adds a pattern such as `POST /v1/payments/{object}` or `GET,PUT /files/{*rest}`.
    pub fn insert(
        &mut self,
        pattern: &str,
        route: &Route,
        schema: &mut Schema,
    ) -> Result<(), PatternError> {
        let malformed = |cause: &str| Err(PatternError::Malformed(format!("`{pattern}`: {cause}")));
        let parts = pattern.find('/').map(|slash| pattern.split_at(slash));
        let Some((methods, path)) =
            parts.filter(|(methods, _)| methods.is_empty() || methods.ends_with(' '))
        else {
            return malformed("a path starts with `/`, as in `GET /v1/users/{id}`");
        };
        let methods: Vec<&str> = methods
            .split([' ', ',', '|'])
            .filter(|word| !matches!(*word, "" | "*"))
            .collect();
        if !methods.iter().all(|method| {
            method
                .bytes()
                .all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
        }) {
            return malformed("only methods may stand before the path");
        }
        if path.contains(['?', '#']) {
            return malformed("routes match the path without its query");
        }
        let segments = path::segments(path.as_bytes());
        if segments.len() > MOST_SEGMENTS {
            return malformed("too many segments");
        }

        let (mut node, mut captures, mut takes_rest) = (self, Vec::new(), false);
        for (index, segment) in segments.iter().enumerate() {
            let text = String::from_utf8_lossy(segment);
            let name = text
                .strip_prefix('{')
                .and_then(|text| text.strip_suffix('}'));
            if takes_rest {
                return malformed("`{*name}` takes the rest of the path, so it comes last");
            }
            takes_rest = name.is_some_and(|name| name.starts_with('*'));
            match name.map(|name| name.trim_start_matches('*').trim()) {
                Some(name) if !name.is_empty() && !name.contains(['{', '}', ':']) => {
                    let attribute = schema.add(name, AttributeType::Name);
                    if attribute.is_trusted() {
                        return malformed(&format!(
                            "a client must not choose its `{name}`; name the capture differently"
                        ));
                    }
                    captures.push(Capture {
                        attribute,
                        segment: index,
                        takes_rest,
                    });
                    if !takes_rest {
                        node = node.any_segment.get_or_insert_default();
                    }
                }
                _ if text.contains(['{', '}', '*']) || text.starts_with(':') => {
                    return malformed(
                        "write `{name}` for one whole segment and `{*name}` for the rest",
                    );
                }
                _ => node = node.literals.entry(fold(segment).into_owned()).or_default(),
            }
        }

        let endpoints = if takes_rest {
            &mut node.takes_rest
        } else {
            &mut node.ends_here
        };
        let any_method = methods.is_empty().then_some(None);
        let methods = methods.iter().map(|method| {
            AttributeType::Method
                .normalise(method.as_bytes())
                .into_owned()
        });
        for method in methods.map(Some).chain(any_method) {
            match endpoints.iter().find(|endpoint| endpoint.method == method) {
                Some(twin) if twin.route == route.index => {}
                Some(twin) => return Err(PatternError::Taken(twin.route)),
                None => endpoints.push(Endpoint {
                    method,
                    route: route.index,
                    cost: route.cost,
                    literals: segments.len() - captures.len(),
                    captures: captures.clone(),
                }),
            }
        }
        Ok(())
    }

    /// Where a path can be read in two ways, the more specific route counts, and then the dearer.
    /// None if dot segments would take some servers to one route and others elsewhere.
    pub fn find<'a>(&self, method: Option<&[u8]>, target: &'a [u8]) -> Option<RouteMatch<'_, 'a>> {
        let read = |segments: Segments<'a>| RouteMatch {
            endpoint: self.descend(method, &segments),
            segments,
        };
        let plain = read(path::segments(target));
        let literal =
            path::taken_literally(target).and_then(|segments| self.descend(method, &segments));
        if literal.is_some_and(|literal| {
            plain.endpoint.is_none_or(|plain| {
                plain.route != literal.route && plain.literals <= literal.literals
            })
        }) {
            return None;
        }
        let Some(split) = path::split_further(&plain.segments).map(read) else {
            return Some(plain);
        };
        let rank = |found: &RouteMatch| {
            found
                .endpoint
                .map(|endpoint| (endpoint.literals, endpoint.cost))
        };
        (!path::is_two_faced(&plain.segments)).then(|| {
            if rank(&split) > rank(&plain) {
                split
            } else {
                plain
            }
        })
    }

    /// From the left, a literal beats `{name}`, which beats `{*name}`. Then a method beats none.
    fn descend(&self, method: Option<&[u8]>, segments: &[Cow<'_, [u8]>]) -> Option<&Endpoint> {
        fn pick<'r>(endpoints: &'r [Endpoint], method: Option<&[u8]>) -> Option<&'r Endpoint> {
            let with = |method| {
                endpoints
                    .iter()
                    .find(|endpoint| endpoint.method.as_deref() == method)
            };
            with(method).or_else(|| with(None))
        }
        let deeper = match segments.split_first() {
            None => pick(&self.ends_here, method),
            Some((first, rest)) => {
                let children = [
                    self.literals.get(&*fold(first)),
                    self.any_segment.as_deref(),
                ];
                children
                    .into_iter()
                    .flatten()
                    .find_map(|child| child.descend(method, rest))
            }
        };
        deeper.or_else(|| pick(&self.takes_rest, method))
    }
}
