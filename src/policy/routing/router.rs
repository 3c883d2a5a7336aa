//! The tree that finds the most specific route for a method and a path.

use std::borrow::Cow;
use std::cmp::Reverse;

use foldhash::HashMap;

use super::path::{self, Segments};
use super::route::Route;
use super::template::{Affixes, Segment, Template};
use crate::policy::schema::AttributeId;
use crate::policy::spelling::fold;

/// Each level of the tree matches one segment.
#[derive(Debug, Default)]
pub struct Router {
    literals: HashMap<Vec<u8>, Router>,
    /// For `{name}` with text around it, in the order in which they are tried.
    affixed: Vec<(Affixes, Router)>,
    /// For a bare `{name}`.
    any_segment: Option<Box<Router>>,
    /// The templates that end at this level.
    ends_here: Vec<Endpoint>,
    /// The templates that go on with `{*name}`.
    takes_rest: Vec<Endpoint>,
}

/// One method of one template.
#[derive(Debug)]
struct Endpoint {
    method: Option<Vec<u8>>,
    route: usize,
    cost: u64,
    /// How much of the template is literal: 2 for each literal segment, 1 for each with affixes.
    specificity: usize,
    captures: Vec<Capture>,
}

#[derive(Clone, Debug)]
struct Capture {
    attribute: AttributeId,
    segment: usize,
    extent: Extent,
}

#[derive(Clone, Debug)]
enum Extent {
    Segment,
    Between(Affixes),
    Rest,
}

/// The route of a call, if it has one, and its path as it was read.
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

    /// The attributes that the path supplies, before they are normalised.
    pub fn captures(&self) -> impl Iterator<Item = (AttributeId, Cow<'a, [u8]>)> {
        let captures = self.endpoint.iter().flat_map(|endpoint| &endpoint.captures);
        captures.filter_map(|capture| Some((capture.attribute, capture.value(&self.segments)?)))
    }

    /// Of two readings of a path, the higher rank counts.
    fn rank(&self) -> Option<(usize, u64)> {
        self.endpoint
            .map(|endpoint| (endpoint.specificity, endpoint.cost))
    }
}

impl Capture {
    fn value<'a>(&self, segments: &Segments<'a>) -> Option<Cow<'a, [u8]>> {
        let rest = segments.get(self.segment..)?;
        let affixes = match &self.extent {
            Extent::Segment => return rest.first().cloned(),
            Extent::Rest => return Some(Cow::Owned(rest.join(&b'/'))),
            Extent::Between(affixes) => affixes,
        };
        let segment = rest.first()?;
        if let Cow::Borrowed(segment) = segment
            && let Some(inside) = affixes.strip(segment.trim_ascii())
        {
            return Some(Cow::Borrowed(inside));
        }
        // The value keeps its spelling, unless the affixes fit only once the segment is folded.
        let inside = match affixes.strip(segment.trim_ascii()) {
            Some(inside) => inside.to_vec(),
            None => affixes.strip(&fold(segment))?.to_vec(),
        };
        Some(Cow::Owned(inside))
    }
}

impl Router {
    /// Adds a template of a route. `attribute_of` gives the attribute that a capture supplies, or
    /// `None` if it only matches. The error is the index of another route with the same template.
    pub fn insert(
        &mut self,
        template: &Template,
        route: &Route,
        attribute_of: impl Fn(&str) -> Option<AttributeId>,
    ) -> Result<(), usize> {
        let mut captures = Vec::new();
        let mut specificity = 0;
        let mut node = self;
        for (index, segment) in template.segments.iter().enumerate() {
            let extent = match segment {
                Segment::Literal(text) => {
                    specificity += 2;
                    node = node.literals.entry(text.clone()).or_default();
                    continue;
                }
                Segment::Capture { affixes, .. } if affixes.is_empty() => {
                    node = node.any_segment.get_or_insert_default();
                    Extent::Segment
                }
                Segment::Capture { affixes, .. } => {
                    specificity += 1;
                    node = node.affixed_child(affixes);
                    Extent::Between(affixes.clone())
                }
                Segment::Rest { .. } => Extent::Rest,
            };
            if let Some(attribute) = segment.capture().and_then(&attribute_of) {
                captures.push(Capture {
                    attribute,
                    segment: index,
                    extent,
                });
            }
        }

        let endpoints = match template.segments.last() {
            Some(Segment::Rest { .. }) => &mut node.takes_rest,
            _ => &mut node.ends_here,
        };
        let mut methods: Vec<_> = template.methods.iter().cloned().map(Some).collect();
        if methods.is_empty() {
            methods.push(None);
        }
        for method in methods {
            match endpoints.iter().find(|endpoint| endpoint.method == method) {
                Some(earlier) if earlier.route == route.index => {}
                Some(earlier) => return Err(earlier.route),
                None => endpoints.push(Endpoint {
                    method,
                    route: route.index,
                    cost: route.cost,
                    specificity,
                    captures: captures.clone(),
                }),
            }
        }
        Ok(())
    }

    fn affixed_child(&mut self, affixes: &Affixes) -> &mut Self {
        let existing = self.affixed.iter().position(|(other, _)| other == affixes);
        let index = existing.unwrap_or_else(|| {
            let order = |affixes: &Affixes| Reverse(affixes.precedence());
            let index = self
                .affixed
                .partition_point(|(other, _)| order(other) <= order(affixes));
            self.affixed
                .insert(index, (affixes.clone(), Self::default()));
            index
        });
        let (_, child) = &mut self.affixed[index];
        child
    }

    /// Servers read some paths in different ways, and weir cannot know which is behind the gateway.
    ///
    /// | The path has | Then |
    /// |---|---|
    /// | Dot segments or `;`, and taken literally it has another route that is no less specific | `None` |
    /// | A `..` behind `%2F` or a backslash | `None` |
    /// | Any other `%2F` or backslash | The more specific route of both readings, then the dearer |
    pub fn find<'a>(&self, method: Option<&[u8]>, target: &'a [u8]) -> Option<RouteMatch<'_, 'a>> {
        let read = |segments: Segments<'a>| RouteMatch {
            endpoint: self.descend(method, &segments),
            segments,
        };
        let usual = read(path::segments(target));

        if let Some(segments) = path::unresolved_segments(target)
            && let Some(literal) = self.descend(method, &segments)
        {
            let usual_prevails = usual.endpoint.is_some_and(|usual| {
                usual.route == literal.route || usual.specificity > literal.specificity
            });
            if !usual_prevails {
                return None;
            }
        }

        let Some(segments) = path::split_at_hidden_slashes(&usual.segments) else {
            return Some(usual);
        };
        if path::hides_parent_segment(&usual.segments) {
            return None;
        }
        let split = read(segments);
        Some(if split.rank() > usual.rank() {
            split
        } else {
            usual
        })
    }

    /// From the left, a literal beats `{name}` with text around it, which beats a bare `{name}`,
    /// which beats `{*name}`.
    fn descend(&self, method: Option<&[u8]>, segments: &[Cow<'_, [u8]>]) -> Option<&Endpoint> {
        let closer = match segments.split_first() {
            None => endpoint_for(method, &self.ends_here),
            Some((first, rest)) => self
                .children_for(&fold(first))
                .find_map(|child| child.descend(method, rest)),
        };
        closer.or_else(|| endpoint_for(method, &self.takes_rest))
    }

    /// The children that a folded segment leads to, most specific first.
    fn children_for<'r>(&'r self, segment: &[u8]) -> impl Iterator<Item = &'r Self> {
        let literal = self.literals.get(segment);
        let affixed = self
            .affixed
            .iter()
            .filter(|(affixes, _)| affixes.strip(segment).is_some())
            .map(|(_, child)| child);
        literal
            .into_iter()
            .chain(affixed)
            .chain(self.any_segment.as_deref())
    }
}

/// An endpoint that names the method beats one that is for every method.
fn endpoint_for<'r>(method: Option<&[u8]>, endpoints: &'r [Endpoint]) -> Option<&'r Endpoint> {
    let named = endpoints
        .iter()
        .find(|endpoint| endpoint.method.as_deref() == method);
    named.or_else(|| endpoints.iter().find(|endpoint| endpoint.method.is_none()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn router(templates: &[&str]) -> Router {
        let mut router = Router::default();
        for (index, text) in templates.iter().enumerate() {
            let route = Route {
                index,
                name: String::new(),
                cost: 1,
                on_failure: Default::default(),
                priority: Default::default(),
            };
            let template = Template::parse(text).unwrap();
            router
                .insert(&template, &route, |_| Some(AttributeId(0)))
                .unwrap();
        }
        router
    }

    /// Checks the template that each path matches, and the values that it captures.
    fn assert_matches(templates: &[&str], cases: &[(&str, &str, &str)]) {
        let router = router(templates);
        for (path, template, captured) in cases {
            let found = router.find(Some(b"POST"), path.as_bytes()).unwrap();
            let matched = found.route().map_or("", |index| templates[index]);
            assert_eq!(matched, *template, "{path}");
            let values: Vec<_> = found.captures().map(|(_, value)| value).collect();
            assert_eq!(values.join(&b' '), captured.as_bytes(), "{path}");
        }
    }

    #[test]
    fn a_capture_may_have_text_around_it() {
        const GENERATE: &str = "POST /models/{model}:generate";
        const FILE: &str = "/v{version}/report-{id}.json";
        assert_matches(
            &[GENERATE, FILE],
            &[
                ("/models/Big:generate", GENERATE, "Big"),
                ("/models/a:b:generate", GENERATE, "a:b"),
                ("/v2/report-7.json?x=1", FILE, "2 7"),
                ("/models/:generate", "", ""),
                ("/models/big:count", "", ""),
                ("/v2/report-.json", "", ""),
                ("/v2/report.json", "", ""),
            ],
        );
    }

    #[test]
    fn no_spelling_of_that_text_dodges_the_route() {
        const GENERATE: &str = "/models/{model}:generate";
        assert_matches(
            &[GENERATE, "/models/{model}"],
            &[
                ("/models/Big:GENERATE", GENERATE, "Big"),
                ("/models/Big%3Agenerat%65", GENERATE, "Big"),
                ("/models/Big:generate%20", GENERATE, "Big"),
                ("/models/Big:generate;x/", GENERATE, "Big"),
                ("/models%2FBig:generate", GENERATE, "Big"),
                ("/models/big：ｇenerate", GENERATE, "big"),
            ],
        );
        let router = router(&[GENERATE, "/models/{model}"]);
        assert!(router.find(None, b"/models/big;x:generate").is_none());
    }

    #[test]
    fn more_literal_text_wins_in_any_order() {
        let mut templates = [
            "/{*rest}",
            "/{id}",
            "/{id}.gz",
            "/{id}.tar.gz",
            "/all.tar.gz",
            "/v1-{id}",
            "/{id}/files",
        ];
        for _ in 0..2 {
            assert_matches(
                &templates,
                &[
                    ("/all.tar.gz", "/all.tar.gz", ""),
                    ("/a.tar.gz", "/{id}.tar.gz", "a"),
                    ("/a.gz", "/{id}.gz", "a"),
                    ("/v1-a.gz", "/v1-{id}", "a.gz"),
                    ("/a", "/{id}", "a"),
                    ("/a.gz/files", "/{id}/files", "a.gz"),
                    ("/a.gz/b", "/{*rest}", "a.gz/b"),
                ],
            );
            templates.reverse();
        }
    }
}
