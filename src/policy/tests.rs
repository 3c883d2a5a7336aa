//! What a policy may say, what that means, and how mistakes are worded. These tests go from text to
//! domain, since each involves several files.

use foldhash::HashMap;

use super::domains::Policy;
use super::limit::Limit;
use super::routing::{Route, path};
use super::schema::AttributeId;

fn error(policy: &str) -> String {
    Policy::parse(policy)
        .map(drop)
        .expect_err(policy)
        .to_string()
}

fn parse(rules: &str) -> Policy {
    Policy::parse(&format!("domain: api\n{rules}")).unwrap_or_else(|error| panic!("{error}"))
}

fn warnings(rules: &str) -> Vec<String> {
    parse(rules).warnings().map(ToString::to_string).collect()
}

/// Each case has the keys of a limit, and a part of its error.
fn assert_limit_errors(cases: &[(impl AsRef<str>, &str)]) {
    for (limit, cause) in cases {
        let limit = limit.as_ref();
        let error = error(&format!(
            "domain: api\nlimits:\n  - {{ name: a, {limit} }}\n\
             routes: [{{ name: login }}, {{ name: search }}]\nplans: {{ default: {{}}, pro: {{}} }}"
        ));
        let is_located = error.starts_with("policy:3:") && error.contains(": limits[0]");
        assert!(is_located && error.contains(cause), "{limit}: {error}");
    }
}

/// Each case has more keys for a domain, and a part of its error.
fn assert_domain_errors(cases: &[(impl AsRef<str>, &str)]) {
    for (addition, cause) in cases {
        let addition = addition.as_ref();
        let error = error(&format!(
            "domain: api\nlimits: [{{ name: api, per: tenant, rate: 10/s }}]\n{addition}"
        ));
        assert!(error.contains(cause), "{addition}: {error}");
    }
}

/// Each case has the end of a limit and any more keys, and a part of its one warning.
fn assert_warnings(cases: &[(impl AsRef<str>, &str)]) {
    for (rest, advice) in cases {
        let rest = rest.as_ref();
        let warnings = warnings(&format!("limits: [{{ name: a, rate: 5/s, {rest}"));
        assert!(
            warnings.len() == 1 && warnings[0].contains(advice),
            "{rest}: {warnings:?}"
        );
    }
}

#[test]
fn an_error_has_its_place_and_a_suggestion() {
    let policy = "# rules\ndomain: api\nlimits:\n  - name: first\n    rate: 1/s\n  - name: second\n    rate: 1/s\n    brust:\n      5\n";
    assert_eq!(
        error(policy),
        "policy:8:5: limits[1].brust: unknown key `brust`; did you mean `burst`?"
    );
    let merged = "domain: a\nlimits: []\n---\ndomain: b\nlimits:\n  - &base { name: x, rate: 1/s }\n  - { <<: *base, name: y, routes: [lgin] }\nroutes: [{ name: login }]";
    assert_eq!(
        error(merged),
        "policy:7:27: limits[1].routes: unknown route `lgin`; did you mean `login`?"
    );
    assert!(error("domain: api\nlimits:\n  - { name: a, rate: 1/s\n").starts_with("policy:3:5: "));
    assert_eq!(
        error("# nothing yet\n"),
        "policy: no policy here; one starts with `domain: NAME`"
    );
}

#[test]
fn mistakes_in_a_limit_name_their_cause() {
    let cases = [
        (
            "rate: 5/minuet",
            "unknown unit `minuet`; did you mean `minute`?",
        ),
        ("rate: 5", "`5` needs a count and a period"),
        ("rate: 0.5/s", "write `1/2s`"),
        ("rate: '1,5/s'", "`1,5` is not a whole number"),
        ("rate: -1/s", "`-1` is not a whole number"),
        ("rate: 5/0s", "not between 1 ms and 10 years"),
        ("quota: 5/M", "could be a minute or a month"),
        ("quota: 1000000/mo", "did you mean `month`?"),
        ("quota: 1000000/m", "could be a minute or a month"),
        ("window: 5/month", "use `quota`, or days such as `30d`"),
        (
            "rate: 9999999999999999/s",
            "more than the most that weir counts",
        ),
        ("rate: 5/s, burst: 0", "the least is 1"),
        ("rate: 5/s, window: 5/s", "either `rate` or `window`"),
        (
            "window: 5/s, burst: 9",
            "a `window` limit, so it takes no `burst`",
        ),
        ("rate: 5/s, hold: 3s", "`hold` goes with `concurrent`"),
        ("concurrent: 5, hold: 30", "`30` needs a unit"),
        ("window: 5/s, style: slidng", "did you mean `sliding`?"),
        ("per: tenant", "a limit needs one of"),
        ("rate: 5/s, per: 'tenant, route'", "write `[tenant, route]`"),
        ("rate: 5/s, counts: request", "did you mean `requests`?"),
        (
            "rate: 5/s, when: { a: { prefx: b } }",
            "did you mean `prefix`?",
        ),
        (
            "rate: 5/s, when: { a: { regex: 'a)|(b' } }",
            "unopened group",
        ),
        (
            "rate: 5/s, when: { a: { cidr: 10.0.0.0/33 } }",
            "not an address range",
        ),
        (
            "rate: 5/s, when: { remote_address: 10.0.0.0/8 }",
            "write `{ cidr: 10.0.0.0/8 }`",
        ),
        ("rate: 5/s, when: { version: 1.10 }", "put text in quotes"),
        ("rate: 5/s, unless: {}", "an empty condition"),
        (
            "rate: 5/s, shed: { low: 90%, normal: 50% }",
            "a lower priority cannot have a larger one",
        ),
        ("rate: 5/s, shed: { low: 0.5 }", "is a decimal"),
        ("rate: 1/3s, max_delay: 2s", "the next turn is further off"),
        (
            "rate: 5/s, max_delay: 2s, counts: tokens, reserve: 16",
            "takes at most 15",
        ),
        (
            "rate: 5/s, outcome: { status: failed }",
            "not an HTTP status",
        ),
        ("rate: 5/s, reserve: 5", "needs `counts: NAME`"),
        (
            "rate: 5/s, counts: tokens, reserve: 6",
            "`reserve` is 6, which can never fit",
        ),
    ];
    assert_limit_errors(&cases);
}

#[test]
fn mistakes_elsewhere_name_their_cause() {
    let cases = [
        (
            "routes: [{ name: a, match: 'users/{id}' }]",
            "a path starts with `/`",
        ),
        (
            "routes: [{ name: a, match: '/users/:id' }]",
            "write `{name}` for one whole segment",
        ),
        (
            "routes: [{ name: a, match: '/files/*' }]",
            "`{*name}` for the rest",
        ),
        (
            "routes: [{ name: a, match: '/{*rest}/x' }]",
            "so it comes last",
        ),
        (
            "routes: [{ name: a, match: '/plans/{plan}' }]",
            "a client must not choose its `plan`",
        ),
        (
            "routes: [{ name: a, match: '/u/{id}' }, { name: b, match: '/U/{name}/' }]",
            "route `a` already matches",
        ),
        (
            "routes: [{ name: a }, { name: a }]",
            "route `a` is defined twice",
        ),
        ("routes: [{ name: 'a\"b' }]", "is not a name"),
        (
            "routes: [{ name: big, cost: 11 }]",
            "route `big` costs 11, which can never fit: limit `api` takes at most 10",
        ),
        (
            "routes: [{ name: big, cost: 8 }]\nplans: { free: { api: 5/s } }",
            "plans.free.api: route `big` costs 8",
        ),
        (
            "plans: { pro: { apy: 5/s } }",
            "unknown limit `apy`; did you mean `api`?",
        ),
        (
            "plans: { pro: { api: { quota: 5/day } } }",
            "a `rate` limit, so it takes no `quota`",
        ),
        ("tenants: { acme: { plan: pro } }", "unknown plan `pro`"),
        (
            "tenants: { acme: { time_zone: Europe/Berln } }",
            "did you mean `Europe/Berlin`?",
        ),
        (
            "tenants: { acme: {}, ACME: {} }",
            "already listed in another spelling",
        ),
        ("on_failure: open", "expected `allow`, `deny`"),
        ("headers: [github, envoy]", "choose one"),
        ("limits: []", "duplicate entry"),
        (
            "---\ndomain: api\nlimits: []",
            "policy:4:1: domain: domain `api` is defined twice, here and in policy:1",
        ),
    ];
    assert_domain_errors(&cases);
}

#[test]
fn a_test_that_can_never_hold_says_what_to_write() {
    let cases = [
        ("path: '/admin/*'", "write `{ prefix: /admin }`"),
        (
            "path: { prefix: '/admin/**' }",
            "write `{ prefix: /admin }`",
        ),
        ("path: '/users/{id}'", "a route for `{name}`"),
        ("path: '/users/:id'", "a route for `{name}`"),
        ("path: '^/admin'", "or a `regex`"),
        ("path: '/search?q=1'", "without its query"),
        ("path: 'GET /x'", "test that with `method: GET`"),
        ("path: '/a, /b'", "write `[/a, /b]`"),
        ("path: { regex: '^admin/.*' }", "start it with `/` or `.*`"),
        ("path: { regex: '^/admin/' }", "a path loses its last `/`"),
        ("path: { cidr: 10.0.0.0/8 }", "test `remote_address`"),
        ("method: GTE", "did you mean `GET`?"),
        ("method: [GET, psot]", "did you mean `POST`?"),
        ("method: 'GET|POST'", "write `[GET, POST]`"),
        ("method: ANY", "leave it out"),
        ("tenant: 'acme-*'", "write a `prefix`"),
        ("agent: '*bot*'", r"write `{ regex: '\*bot\*' }`"),
        ("agent: { prefix: 'curl/*' }", "leave it out"),
        ("tenant: '!acme'", "under `unless`"),
        ("tenant: !acme ", "put text in quotes"),
        ("tenant: ' '", "write `{ present: false }`"),
        ("tenant: []", "list the values"),
        ("tenant: { regex: '^$' }", "write `{ present: false }`"),
        ("tokens: '>= 1000'", "compares no numbers"),
        ("'tenant != acme': true", "`unless` for its opposite"),
        ("route: lgin", "did you mean `login`?"),
        ("route: 'login,search'", "write `[a, b]`"),
        ("route: { present: false }", "never applies"),
        ("plan: gold", "expected `default`, `pro`"),
        ("api_key: { prefix: sk_test }", "test their `tenant`"),
        ("status: 500-599", "write `[401, 403]`"),
        ("status: { prefix: 4x }", "such as `401` or `4xx`"),
        (
            "remote_address: { prefix: 10.0.0.0/8 }",
            "write `{ cidr: 10.0.0.0/8 }`",
        ),
        (
            "remote_address: { cidr: '::ffff:10.0.0.0/104' }",
            "write `10.0.0.0/8`",
        ),
    ];
    assert_limit_errors(
        &cases.map(|(test, cause)| (format!("deny: true, when: {{ {test} }}"), cause)),
    );
    assert_domain_errors(&[
        ("exempt: { path: '/health/*' }", "exempt.path: `/health/*`"),
        (
            "priorities: { low: { method: GTE } }",
            "priorities.low.method",
        ),
        ("tenants: { 'acme-*': {} }", "list each tenant"),
    ]);
}

#[test]
fn a_route_that_can_never_match_says_what_to_write() {
    const CAPTURE: &str = "write `{name}` for one whole segment";
    let cases = [
        ("GTE /x", "did you mean `GET`?"),
        ("GET,PTU /x", "did you mean `PUT`?"),
        ("DEL /x", "did you mean `DELETE`?"),
        ("ALL /x", "leave it out"),
        ("/x POST", "written as `GET /v1/users`"),
        ("GET /x HTTP/1.1", "nothing follows the path"),
        ("GET /a, GET /b", "write `[/a, /b]`"),
        ("/v1/<int:id>", CAPTURE),
        ("/v1/[id]", CAPTURE),
        (r"/v1/\d+", CAPTURE),
        ("/v1/(a|b)", CAPTURE),
        ("/v1/.+", CAPTURE),
        ("/v1/users$", CAPTURE),
        ("/v1/${id}", CAPTURE),
        ("/v1/{{id}}", CAPTURE),
        ("/v1/{id", CAPTURE),
        ("/v1/{}", CAPTURE),
        ("/v1/{id?}", CAPTURE),
        ("/v1/{id:int}", CAPTURE),
        ("/v1/{proxy+}", CAPTURE),
        ("/v1/{rest...}", CAPTURE),
        ("/v1/{name=projects/*}", CAPTURE),
        ("/v1/{name}.{type}", "at most one capture"),
        ("/v1/{*rest}.json", "stands alone"),
    ];
    assert_domain_errors(
        &cases.map(|(text, cause)| (format!("routes: [{{ name: a, match: '{text}' }}]"), cause)),
    );
}

#[test]
fn a_limit_that_can_never_apply_says_what_to_write() {
    let cases = [
        ("counts: 'input*2+output'", "send it as one attribute"),
        ("counts: 'input + output'", "send it as one attribute"),
        ("counts: tokens/1000", "send it as one attribute"),
        ("counts: 5", "give a route a `cost`"),
        ("counts: reqests", "did you mean `requests`?"),
        ("counts: tenant", "write `per: [tenant]`"),
        ("per: tenant+route", "write `[tenant, route]`"),
        ("per: $remote_addr", "not an attribute's name"),
        ("per: tenant, fair: '{user}'", "not an attribute's name"),
        (
            "per: user, when: { user: { present: false } }",
            "never applies",
        ),
        (
            "per: user, unless: { user: { present: true } }",
            "never applies",
        ),
        ("routes: login, when: { route: search }", "never applies"),
        (
            "routes: login, unless: { route: [login, search] }",
            "never applies",
        ),
        ("when: { a: b }, unless: { a: b }", "never applies"),
    ];
    assert_limit_errors(&cases.map(|(keys, cause)| (format!("rate: 5/s, {keys}"), cause)));
}

#[test]
fn what_is_odd_but_can_match_is_accepted_in_silence() {
    let rules = r#"
attributes: { "size (kB)": exact, tenants: text }
routes:
  - { name: odata, match: ["/odata/$metadata", "/odata/Items({id})", "/a%2A", "/my files"] }
  - { name: cache, match: "PURGE,PROPFIND /v1/jobs:run" }
  - { name: v1 }
limits:
  - { name: a, per: [":authority", x-user, host, tenants], rate: 5/s, counts: "size (kB)" }
  - { name: b, per: api_key, rate: 5/s, unless: { api_key: { present: true } } }
  - { name: c, deny: true, when: { accept: "*/*", route: [v2, unlisted], plan: any } }
  - { name: d, deny: true, when: { path: [/a%2A, { regex: ['.*\.php', '/', '(/a)?/b/?'] }] } }
  - { name: e, per: user, rate: 5/s, when: [{ user: { present: false } }, { tier: 1 }] }
  - { name: f, routes: [odata, cache], rate: 5/s, unless: { route: cache } }
  - { name: h, deny: true, when: { org: ["Acme Tools, Inc.", "l’été", { regex: "a|b" }] } }
  - { name: i, deny: true, when: { path: { regex: ['/a(\?b=1)?', '/[^?]*', '(?i)/c=d'] }, url: { regex: '.*\?a=1' } } }
  - { name: g, per: [model, mode], rate: 5/s, outcome: { status: [401 Unauthorized, { prefix: 40 }] } }"#;
    assert_eq!(warnings(rules), [""; 0]);
}

#[test]
fn a_near_miss_of_an_attribute_is_a_warning() {
    assert_eq!(
        warnings("limits:\n  - { name: a, per: [tenat], rate: 5/s }"),
        [
            "policy:3:16: limits[0].per: did you mean `tenant`? If callers do send `tenat`, declare it under `attributes`"
        ]
    );
    let cases = [
        ("fair: Tenant }]", "did you mean `tenant`?"),
        ("per: acount }]", "did you mean `account`?"),
        ("when: { methd: GET } }]", "when: did you mean `method`?"),
        ("outcome: { staus: 401 } }]", "did you mean `status`?"),
        (
            "}]\nexempt: { remote_addr: a }",
            "exempt: did you mean `remote_address`?",
        ),
        (
            "per: usr }]\nattributes: { user: name }",
            "did you mean `user`?",
        ),
        (
            "per: regoin }]\nrequest_headers: { region: x-region }",
            "did you mean `region`?",
        ),
        (
            "per: objct }]\nroutes: [{ name: a, match: '/{object}' }]",
            "did you mean `object`?",
        ),
        (
            "counts: token }, { name: b, rate: 1/s, counts: tokens }, { name: c, rate: 1/s, counts: tokens }]",
            "did you mean `tokens`?",
        ),
        (
            "}]\nattributes: { tennant: exact }",
            "no rule reads `tennant`",
        ),
        (
            "}]\nrequest_headers: { apikey: x-key }",
            "did you mean `api_key`?",
        ),
        ("when: { method: FETCH } }]", "not a standard method"),
        (
            "}]\nroutes: [{ name: a, match: FETCH /x }]",
            "not a standard method",
        ),
        (
            "when: { status: 401 } }]",
            "write `outcome: { status: 401 }`",
        ),
    ];
    assert_warnings(&cases);
}

#[test]
fn a_value_that_is_almost_surely_a_slip_is_a_warning() {
    const QUERY: &str = "without its query";
    let tests = [
        ("tenant: 'acme, beta'", "write `[acme, beta]`"),
        ("tier: [gold, 'free|trial']", "write `[free, trial]`"),
        ("region: { prefix: 'eu-,us-' }", "write `[eu-, us-]`"),
        ("tier: “free”", "write `'free'`"),
        ("tier: [gold, ‘free’]", "write `'free'`"),
        ("path: { prefix: “/admin” }", "write `'/admin'`"),
        ("agent: { regex: „.*bot“ }", "write `'.*bot'`"),
        (r"path: { regex: '.*\?debug=1' }", QUERY),
        ("path: { regex: '.*[?&](debug|trace).*' }", QUERY),
        ("path: { regex: ['/a', '/search?q=.*'] }", QUERY),
    ];
    let mut cases = Vec::new();
    for (test, advice) in tests {
        cases.push((format!("when: {{ {test} }} }}]"), advice));
        cases.push((format!("unless: [{{ a: b }}, {{ {test} }}] }}]"), advice));
        cases.push((format!("}}]\nexempt: {{ {test} }}"), advice));
        cases.push((format!("}}]\npriorities: {{ low: {{ {test} }} }}"), advice));
    }
    cases.push(("}]\ntenants: { 'a, b': {} }".into(), "each tenant an entry"));
    cases.push(("}]\ntenants: { “a”: {} }".into(), "curly quotes"));
    assert_warnings(&cases);
}

#[test]
fn a_domain_without_limits_is_a_warning() {
    for rest in ["", "limits:", "limits: []"] {
        assert_eq!(
            warnings(rest),
            ["policy:1:1: domain: `api` has no limits here; was the file cut short?"]
        );
    }
}

/// The attributes that `/a/b` supplies, where `route_keys` go into the route that matches it.
fn supplied(name: &str, route_keys: &str, rules: &str) -> (Vec<String>, usize) {
    let policy = parse(&format!(
        "routes: [{{ name: r, match: '/{{{name}}}/{{id}}', {route_keys} }}, {{ name: s }}]\n{rules}"
    ));
    let domain = policy.domain(b"api").unwrap();
    let found = domain.match_path(None, b"/a/b").unwrap();
    assert_eq!(found.route(), Some(1));
    let name_of = |(id, _): (AttributeId, _)| domain.schema.name(id).into_owned();
    (
        found.captures().map(name_of).collect(),
        domain.warnings.len(),
    )
}

#[test]
fn a_path_names_who_pays_only_where_its_route_says_so() {
    let payers = [
        ("tenant", "limits: [{ name: a, rate: 5/s }]"),
        (
            "user",
            "request_headers: { user: x-user }\nlimits: [{ name: a, rate: 5/s }]",
        ),
        (
            "user",
            "limits: [{ name: a, per: remote_address, unless: { user: { present: true } }, rate: 5/s }]",
        ),
        ("org", "limits: [{ name: q, per: org, quota: 5/day }]"),
        (
            "org",
            "limits: [{ name: q, per: [org, model], routes: r, quota: 5/day }]",
        ),
    ];
    for (name, rules) in payers {
        let (attributes, warnings) = supplied(name, "", rules);
        assert_eq!(attributes, ["id"], "{rules}");
        assert_eq!(warnings, 1);

        let (attributes, warnings) = supplied(name, &format!("trusted_captures: {name}"), rules);
        assert_eq!(attributes, [name, "id"], "{rules}");
        assert_eq!(warnings, 0);
    }
    assert_domain_errors(&[(
        "routes: [{ name: a, match: '/{tenant}', trusted_captures: tenat }]",
        "unknown capture `tenat`; did you mean `tenant`?",
    )]);
}

#[test]
fn a_path_still_names_an_object() {
    for limit in [
        "per: object, window: 5/h",
        "per: [tenant, object], quota: 5/day",
        "per: object, routes: s, quota: 5/day",
    ] {
        let (attributes, warnings) =
            supplied("object", "", &format!("limits: [{{ name: q, {limit} }}]"));
        assert_eq!(attributes, ["object", "id"], "{limit}");
        assert_eq!(warnings, 0);
    }
}

#[test]
fn files_are_read_as_people_save_them() {
    let clean = "domain: api\nlimits:\n  - { name: a, per: [tenant], rate: 5/s, burst: 7 }\n";
    let saved = [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(": ", ":\t"),
        format!("\u{feff}{clean}"),
        format!("\u{feff}domain: other\nlimits: []\n---\n\u{feff}{clean}"),
        format!("%YAML 1.1\n# größer\n---\n{}  \n...\n---\n", clean.trim_end()),
        "domain: api\nroutes:\ntenants:\nlimits:\n- <<: &sized { rate: 5/s, burst: '7' }\n  name: a\n  per: tenant".into(),
        "domain: api\nlimits: [\n{ name: a, per: [\ntenant\n], rate: 5/s, burst: 0_7, },\n]".into(),
        r#"{"domain":"api","limits":[{"name":"a","per":["tenant"],"rate":"5\/s","burst":7}]}"#.into(),
    ];
    let limit = |text: &str| {
        let policy = Policy::parse(text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
        format!("{:?}", policy.domain(b"api").unwrap().limit_named("a"))
    };
    for text in saved {
        assert_eq!(limit(&text), limit(clean), "{text:?}");
    }
}

#[test]
fn brackets_in_text_are_no_nesting() {
    let limit = |number| format!("- {{ name: l{number}, deny: true, when: {{ agent: '[[' }} }}\n");
    let limits: String = (0..300).map(limit).collect();
    let policy = parse(&format!("limits:\n{limits}"));
    assert_eq!(policy.domain(b"api").unwrap().limits().count(), 300);
}

/// The limits whose conditions hold for a call such as `tier=gold agent=curl`.
fn applied<'p>(policy: &'p Policy, call: &str) -> Vec<&'p str> {
    let domain = policy.domain(b"api").unwrap();
    let mut values = HashMap::default();
    for pair in call.split_whitespace() {
        let (key, value) = pair.split_once('=').unwrap();
        let id = domain.schema.id(key.as_bytes()).unwrap();
        let normalised = match id {
            _ if value.is_empty() => continue,
            AttributeId::PATH => path::canonical(&path::segments(value.as_bytes())),
            _ => domain
                .schema
                .kind(id)
                .normalise(value.as_bytes())
                .into_owned(),
        };
        values.insert(id, normalised);
    }
    let value_of = |id| values.get(&id).map(Vec::as_slice);
    let applies = |limit: &&Limit| {
        limit.when.as_ref().is_none_or(|when| when.hold(value_of))
            && limit
                .unless
                .as_ref()
                .is_none_or(|unless| !unless.hold(value_of))
    };
    let candidates = domain.candidates(Route::OTHER_INDEX, value_of);
    candidates
        .filter(applies)
        .map(|limit| &*limit.name)
        .collect()
}

#[test]
fn conditions_take_every_form() {
    let rules = r#"
limits:
  - { name: value, rate: 5/s, when: { tier: 222 } }
  - { name: list, rate: 5/s, when: { tier: [gold, true, { prefix: plat }] } }
  - { name: regex, rate: 5/s, when: { agent: { regex: 'bot-\d+' } } }
  - { name: both, rate: 5/s, when: { tier: gold, agent: { present: true } } }
  - { name: either, rate: 5/s, when: [{ tier: tin }, { agent: curl }] }
  - { name: unless, rate: 5/s, when: { tier: { present: false } }, unless: { agent: curl } }"#;
    let policy = parse(rules);
    let cases = [
        ("tier=222", "value"),
        ("tier=true", "list"),
        ("tier=platinum", "list"),
        ("tier=gold", "list"),
        ("tier=gold agent=bot-7", "list regex both"),
        ("tier=tin agent=robot-7", "either"),
        ("agent=curl", "either"),
        ("tier=", "unless"),
    ];
    for (call, limits) in cases {
        assert_eq!(applied(&policy, call).join(" "), limits, "{call}");
    }
}

/// A limit is looked up by its `when`, and never by its `unless`. So of two with the same
/// conditions, exactly one applies.
#[test]
fn looking_limits_up_finds_what_trying_each_does() {
    let tests: [(&str, &[&str]); 4] = [
        ("method", &["GET", "[GET, post]", "{ present: false }"]),
        (
            "tenant",
            &[
                "Acme",
                "{ prefix: AC }",
                "[{ prefix: acme- }, zed]",
                "[a, { regex: 'z.*' }]",
            ],
        ),
        (
            "path",
            &[
                "/a/b",
                "{ prefix: / }",
                "{ prefix: /a }",
                "{ prefix: /A/b/ }",
            ],
        ),
        (
            "remote_address",
            &[
                "10.1.2.3",
                "{ cidr: 10.1.2.9/16 }",
                "{ cidr: [0.0.0.0/0, '2001:db8::/32'] }",
                "{ cidr: '::/0' }",
            ],
        ),
    ];
    let values: [&[&str]; 4] = [
        &["", "GET", "HEAD", "POST"],
        &["", "a", "ACME", "acme-eu", "zed"],
        &["", "/", "/a", "/ab", "/a/B", "/a//b/c?d", "/a%2Fb"],
        &[
            "",
            "10.1.2.3",
            "10.1.9.9:80",
            "::ffff:10.1.2.3",
            "10.2.0.1",
            "2001:DB8::1",
            "64:ff9b::10.1.2.3",
            "nonsense",
        ],
    ];
    let mut random = fastrand::Rng::with_seed(4);
    let mut rules = String::from("limits:\n");
    for number in 0..60 {
        let mut alternatives = Vec::new();
        for _ in 0..random.usize(1..3) {
            let count = random.usize(1..3);
            let mut chosen = Vec::new();
            for (key, forms) in random.choose_multiple(&tests, count) {
                chosen.push(format!("{key}: {}", random.choice(*forms).unwrap()));
            }
            alternatives.push(format!("{{ {} }}", chosen.join(", ")));
        }
        let conditions = alternatives.join(", ");
        for key in ["when", "unless"] {
            rules += &format!("- {{ name: {key}{number}, rate: 999/s, {key}: [{conditions}] }}\n");
        }
    }

    let policy = parse(&rules);
    let mut matches = 0;
    for _ in 0..300 {
        let mut call = String::new();
        for ((key, _), values) in tests.iter().zip(values) {
            call += &format!(" {key}={}", random.choice(values).unwrap());
        }
        let names = applied(&policy, &call);
        let numbers = names
            .iter()
            .map(|name| name.trim_start_matches(char::is_alphabetic).parse());
        assert!(numbers.eq((0..60).map(Ok)), "{call}: {names:?}\n{rules}");
        matches += names.iter().filter(|name| name.starts_with("when")).count();
    }
    assert!(matches > 3_000, "{matches} matches test too little");
}
