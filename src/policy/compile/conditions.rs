//! Compiles conditions, and refuses tests that no call could meet.

use ipnet::IpNet;

use super::attributes::{Declared, check_name};
use super::raw::{Named, RawConditions, RawMatcher, RawTest};
use crate::policy::address::{Networks, parse_address, parse_range};
use crate::policy::attribute::AttributeType;
use crate::policy::condition::{Conditions, Test};
use crate::policy::pattern::{Case, PatternCompiler};
use crate::policy::read::{At, Flag, Problem, ScalarOrMap};
use crate::policy::routing::{method, path, refuse_foreign_syntax};
use crate::policy::schema::{AttributeId, Schema};
use crate::policy::spelling::fold;

const KEY_ADVICE: &str = "keys do not belong in a policy; test their `tenant`";

const PATH_ADVICE: &str = "a path is compared as it is; write `{ prefix: /admin }` for all that is \
    under one, a route for `{name}`, or a `regex`";

/// What is needed to compile any rule that names attributes.
pub struct Scope<'a> {
    pub schema: &'a mut Schema,
    pub declared: &'a Declared,
    pub patterns: &'a mut PatternCompiler,
}

impl Scope<'_> {
    pub fn optional_conditions(
        &mut self,
        raw: Option<RawConditions>,
    ) -> Result<Option<Conditions>, Problem> {
        raw.map(|raw| self.conditions(raw)).transpose()
    }

    pub fn conditions(&mut self, raw: RawConditions) -> Result<Conditions, Problem> {
        if raw.0.is_empty() || raw.0.iter().any(Named::is_empty) {
            return Err(Problem::new(
                "an empty condition; write one such as `{ tenant: acme }`, or leave it out",
            ));
        }
        let is_list = raw.0.len() > 1;
        let mut alternatives = Vec::new();
        for (index, raw_tests) in raw.0.into_iter().enumerate() {
            let mut tests = self.tests(raw_tests);
            if is_list {
                tests = tests.at(index);
            }
            alternatives.push(tests?);
        }
        Ok(Conditions { alternatives })
    }

    fn tests(&mut self, raw: Named<RawTest>) -> Result<Vec<Test>, Problem> {
        let mut tests = Vec::with_capacity(raw.len());
        for (name, raw_test) in raw {
            tests.push(self.test(&name, raw_test).at(&*name)?);
        }
        Ok(tests)
    }

    fn test(&mut self, name: &str, raw: RawTest) -> Result<Test, Problem> {
        let advice = "write a test such as `tenant: acme`, and `unless` for its opposite";
        check_name(name, self.declared, advice)?;
        if raw.0.is_empty() {
            return Err(Problem::new(
                "an empty list never matches; list the values to accept",
            ));
        }
        let attribute = self.schema.add(name, AttributeType::Text);
        let mut builder = TestBuilder {
            kind: self.schema.kind(attribute),
            test: Test::new(attribute),
            ranges: Vec::new(),
            patterns: self.patterns,
        };
        for accepted in raw.0 {
            match accepted {
                ScalarOrMap::Scalar(value) => builder.add_value(&value)?,
                ScalarOrMap::Map(matcher) => builder.add_matcher(matcher)?,
            }
        }
        builder.test.networks = Networks::new(builder.ranges);
        Ok(builder.test)
    }
}

/// Whatever it adds is first spelt as a call's value will be.
struct TestBuilder<'a> {
    kind: AttributeType,
    test: Test,
    ranges: Vec<IpNet>,
    patterns: &'a mut PatternCompiler,
}

impl TestBuilder<'_> {
    fn add_value(&mut self, value: &str) -> Result<(), String> {
        const EMPTY: &str = "an empty value counts as absent; write `{ present: false }`";
        if value.is_empty() {
            return Err(EMPTY.into());
        }
        let normalised = match self.kind {
            AttributeType::Key => return Err(KEY_ADVICE.into()),
            AttributeType::Address { .. } => return self.add_address(value),
            AttributeType::Status => return self.add_status(value),
            AttributeType::Method => method::parse(value)?,
            AttributeType::Path => canonical_path(value)?,
            AttributeType::Exact | AttributeType::Text | AttributeType::Name => {
                self.refuse_operators(value)?;
                self.kind.normalise(value.as_bytes()).into_owned()
            }
        };
        if normalised.is_empty() {
            return Err(EMPTY.into());
        }
        self.test.values.insert(normalised);
        Ok(())
    }

    /// An address is kept as a range of one, since a range also holds its IPv6 forms.
    fn add_address(&mut self, value: &str) -> Result<(), String> {
        let Some(address) = parse_address(value.as_bytes()) else {
            return Err(format!(
                "`{value}` is not an address; for a range write `{{ cidr: 10.0.0.0/8 }}`"
            ));
        };
        self.ranges.push(address.into());
        Ok(())
    }

    fn add_status(&mut self, value: &str) -> Result<(), String> {
        if let [class @ b'1'..=b'5', b'x', b'x'] = value.to_lowercase().as_bytes() {
            self.test.prefixes.push(vec![*class]);
            return Ok(());
        }
        let status = self.kind.normalise(value.as_bytes());
        // Normalising keeps the first number, which would make `500-599` mean only 500.
        let rest = value.trim().get(status.len()..).unwrap_or_default();
        let has_more = rest.contains(|c: char| c.is_ascii_digit() || c == '+');
        if status.is_empty() || has_more {
            return Err(format!(
                "`{value}` is not an HTTP status such as `401` or `4xx`; for several write `[401, 403]`"
            ));
        }
        self.test.values.insert(status.into_owned());
        Ok(())
    }

    /// Refuses a wildcard, a negation or a comparison, all of which would be taken as plain text.
    fn refuse_operators(&self, value: &str) -> Result<(), String> {
        let compared = value.strip_prefix(['<', '>']).map(str::trim_start);
        let is_comparison =
            compared.is_some_and(|rest| rest.starts_with(|c: char| c == '=' || c.is_ascii_digit()));
        let is_named_by_policy =
            [AttributeId::ROUTE, AttributeId::PLAN].contains(&self.test.attribute);
        // `*/*` is what most clients send as their `Accept`.
        let advice = if value.contains('*') && value != "*/*" {
            "`*` is no wildcard here; write a `prefix`, a `regex` or `{ present: true }`"
        } else if value.starts_with('!') {
            "`!` does not negate here; put the test under `unless`"
        } else if is_comparison {
            "a condition compares no numbers; list the values, or write `max_per_call`"
        } else if is_named_by_policy && value.contains([',', '|']) {
            "for several write `[a, b]`"
        } else {
            return Ok(());
        };
        Err(format!(
            "`{value}`: {advice}. For this very text write `{{ regex: '{}' }}`",
            regex_syntax::escape(value)
        ))
    }

    fn add_matcher(&mut self, raw: RawMatcher) -> Result<(), Problem> {
        let keys_used = [
            !raw.prefix.0.is_empty(),
            !raw.regex.0.is_empty(),
            !raw.cidr.0.is_empty(),
            raw.present.is_some(),
        ];
        if keys_used.into_iter().filter(|is_used| *is_used).count() != 1 {
            return Err(Problem::new(
                "give one of `prefix`, `regex`, `cidr` and `present`; for any of several, a list",
            ));
        }
        match raw.present {
            Some(Flag(true)) => self.test.accepts_any_value = true,
            Some(Flag(false)) => self.test.accepts_absence = true,
            // By the time that conditions are tested, a key has been replaced by its tenant.
            None if self.kind == AttributeType::Key => return Err(Problem::new(KEY_ADVICE)),
            None => {}
        }
        for prefix in raw.prefix.0 {
            self.add_prefix(&prefix).at("prefix")?;
        }
        for text in raw.regex.0 {
            self.add_regex(&text).at("regex")?;
        }
        for range in raw.cidr.0 {
            self.add_range(&range).at("cidr")?;
        }
        Ok(())
    }

    fn add_prefix(&mut self, prefix: &str) -> Result<(), String> {
        let normalised = match self.kind {
            AttributeType::Path => return self.add_path_prefix(prefix),
            _ if prefix.contains('*') => {
                return Err(format!(
                    "`{prefix}`: `*` is no wildcard here; leave it out, or write a `regex`"
                ));
            }
            AttributeType::Address { .. } if prefix.contains('/') => {
                return Err(format!(
                    "`{prefix}` is a range; write `{{ cidr: {prefix} }}`"
                ));
            }
            AttributeType::Status if !starts_a_status(prefix) => {
                return Err(format!(
                    "no status starts with `{prefix}`; write one such as `401` or `4xx`"
                ));
            }
            AttributeType::Name | AttributeType::Address { .. } => {
                fold(prefix.as_bytes()).into_owned()
            }
            AttributeType::Method => prefix.to_ascii_uppercase().into_bytes(),
            AttributeType::Exact
            | AttributeType::Text
            | AttributeType::Key
            | AttributeType::Status => prefix.into(),
        };
        self.test.prefixes.push(normalised);
        Ok(())
    }

    /// A prefix takes whole segments, so that `/cart` covers `/cart` and `/cart/7` but not `/cartoon`.
    fn add_path_prefix(&mut self, prefix: &str) -> Result<(), String> {
        let whole = canonical_path(prefix)?;
        let mut parent = whole.clone();
        if !parent.ends_with(b"/") {
            parent.push(b'/');
        }
        self.test.values.insert(whole);
        self.test.prefixes.push(parent);
        Ok(())
    }

    fn add_regex(&mut self, text: &str) -> Result<(), String> {
        // Where normalising changes a value's case, the expression must not depend on it.
        let case = match self.kind {
            AttributeType::Name
            | AttributeType::Path
            | AttributeType::Method
            | AttributeType::Address { .. } => Case::Insensitive,
            AttributeType::Exact
            | AttributeType::Text
            | AttributeType::Key
            | AttributeType::Status => Case::Sensitive,
        };
        let pattern = self.patterns.compile(text, case)?;
        if pattern.outline.matches_no_value {
            return Err(format!(
                "`{text}` matches no value; for an absent one write `{{ present: false }}`"
            ));
        }
        if self.kind == AttributeType::Path && pattern.outline.lacks_leading_slash {
            return Err(format!(
                "`{text}` never matches, since a regex must match the whole path; start it with `/` or `.*`"
            ));
        }
        if self.kind == AttributeType::Path && pattern.outline.has_trailing_slash {
            return Err(format!(
                "`{text}` never matches, since a path loses its last `/`; leave that out, or add `.*`"
            ));
        }
        self.test.patterns.push(pattern);
        Ok(())
    }

    fn add_range(&mut self, range: &str) -> Result<(), String> {
        if matches!(
            self.kind,
            AttributeType::Method | AttributeType::Path | AttributeType::Status
        ) {
            return Err("this is never an address; test `remote_address`".into());
        }
        self.ranges.push(parse_range(range)?);
        Ok(())
    }
}

fn canonical_path(written: &str) -> Result<Vec<u8>, String> {
    if let Some((first_word, _)) = written.split_once(' ')
        && method::is_standard(first_word)
    {
        return Err(format!(
            "`{written}`: a path has no method; test that with `method: {first_word}`"
        ));
    }
    refuse_foreign_syntax(written, PATH_ADVICE).map_err(|cause| format!("`{written}`: {cause}"))?;
    Ok(path::canonical(&path::segments(written.as_bytes())))
}

fn starts_a_status(prefix: &str) -> bool {
    let padded = format!("{prefix:1<3}");
    *AttributeType::Status.normalise(padded.as_bytes()) == *padded.as_bytes()
}
