//! What `weir check` accepts, and how it words the rest.

use weir::policy::Policy;

use crate::support::rig::parse;

fn error(policy: &str) -> String {
    Policy::parse(policy)
        .map(drop)
        .expect_err(policy)
        .to_string()
}

#[test]
fn an_error_has_its_line_and_a_suggestion() {
    let policy = "# rules\ndomain: api\nlimits:\n  - name: first\n    rate: 1/s\n  - name: second\n    rate: 1/s\n    brust:\n      5\n";
    assert_eq!(
        error(policy),
        "policy:8: limits[1].brust: unknown key `brust`; did you mean `burst`?"
    );
    let merged = "domain: a\nlimits: []\n---\ndomain: b\nlimits:\n  - &base { name: x, rate: 1/s }\n  - { <<: *base, name: y, routes: [lgin] }\nroutes: [{ name: login }]";
    assert_eq!(
        error(merged),
        "policy:7: limits[1].routes: unknown route `lgin`; did you mean `login`?"
    );
    assert!(error("domain: api\nlimits:\n  - { name: a, rate: 1/s\n").starts_with("policy:4: "));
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
    for (limit, cause) in cases {
        let error = error(&format!("domain: api\nlimits:\n  - {{ name: a, {limit} }}"));
        assert!(
            error.starts_with("policy:3: limits[0]") && error.contains(cause),
            "{limit}: {error}"
        );
    }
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
            "domain `api` is defined twice",
        ),
    ];
    for (addition, cause) in cases {
        let error = error(&format!(
            "domain: api\nlimits: [{{ name: api, per: tenant, rate: 10/s }}]\n{addition}"
        ));
        assert!(error.contains(cause), "{addition}: {error}");
    }
}

#[test]
fn sizes_are_read_as_people_write_them() {
    let allowance = |size: &str| {
        let policy = parse(&format!("limits:\n  - name: a\n    {size}"));
        policy
            .domain(b"api")
            .unwrap()
            .limit_named("a")
            .unwrap()
            .allowance
    };
    let spellings = [
        "1000/MIN",
        "1000 / minute",
        "1_000/min",
        "1,000/min",
        "'1000/60s'",
        "1000 per minute",
        "1000r/m",
        "1000/1 Minute",
    ];
    for spelling in spellings {
        assert_eq!(
            allowance(&format!("rate: {spelling}")),
            allowance("rate: 1000/min"),
            "{spelling}"
        );
    }
    for spelling in ["'1000'", "1_000", "1,000"] {
        assert_eq!(
            allowance(&format!("concurrent: {spelling}")),
            allowance("concurrent: 1000"),
            "{spelling}"
        );
    }
    assert_eq!(allowance("window: 3/1.5s").period(), Some(1_500_000));
}

#[test]
fn files_are_read_as_people_save_them() {
    let clean = "domain: api\nlimits:\n  - { name: a, per: [tenant], rate: 5/s, burst: 7 }\n";
    let saved = [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("# größer\n---\n{}  \n...\n---\n", clean.trim_end()),
        "domain: api\nroutes:\nlimits:\n- <<: &sized { rate: 5/s, burst: '7' }\n  name: a\n  per: tenant".into(),
    ];
    let limit = |text: &str| {
        format!(
            "{:?}",
            Policy::parse(text)
                .unwrap()
                .domain(b"api")
                .unwrap()
                .limit_named("a")
        )
    };
    saved
        .iter()
        .for_each(|text| assert_eq!(limit(text), limit(clean), "{text:?}"));
}

#[test]
fn escaped_brackets_in_patterns_are_no_nesting() {
    let limit = |number| {
        format!("- {{ name: l{number}, deny: true, when: {{ agent: {{ regex: '\\[.*' }} }} }}\n")
    };
    let policy = parse(&format!(
        "limits:\n{}",
        (0..300).map(limit).collect::<String>()
    ));
    assert_eq!(policy.domain(b"api").unwrap().limits().count(), 300);
}
