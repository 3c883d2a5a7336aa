//! Its files, as they are found in the wild.

use tempfile::TempDir;
use weir::compat::Ruleset;
use weir::policy::Policy;

use super::call;
use crate::command::weir;
use crate::support::process::write;
use crate::support::rig::Rig;

fn rules(text: &str) -> Vec<String> {
    let ruleset = Ruleset::parse(text, Default::default());
    let ruleset = ruleset.unwrap_or_else(|error| panic!("{error}\n{text}"));
    let described = ruleset.describe_descriptors();
    described.split_inclusive('\n').map(String::from).collect()
}

const CLEAN: &str = "domain: api\ndescriptors:\n  - key: user\n    rate_limit:\n      unit: month\n      requests_per_unit: 100000000\n";

#[test]
fn oddities_mean_the_same_as_a_clean_file() {
    let indented = |depth: usize| {
        CLEAN
            .lines()
            .map(|line| format!("{}{line}\n", " ".repeat(depth)))
            .collect::<String>()
    };
    let files = [
        CLEAN.replace("month", "MONTH"),
        format!("# größe\n---\n{}", CLEAN.replace('\n', "  \n").trim_end()),
        "domain: api\ndescriptors:\n- {key: user, rate_limit: {unit: month, requests_per_unit: 100000000}}".into(),
        "name: generated\ndomain: api\ndescriptors:\n- key: user\n  value: ''\n  descriptors: []\n  shadow_mode: no\n  metadata: null\n  rate_limit:\n    \
         {unit: month, requests_per_unit: 100000000, unlimited: false, name: '', replaces: []}\n- {key: free, value: , rate_limit: null, descriptors: null}"
            .into(),
        "domain: api\ndescriptors:\n- key: user\n  rate_limit: {<<: &m {unit: month}, requests_per_unit: 100000000}".into(),
        format!("apiVersion: v1\nkind: Service\n---\napiVersion: v1\nkind: ConfigMap\ndata:\n  api.yaml: |\n{}  note: text", indented(4)),
        format!("replicas: 2\nratelimit:\n  config:\n{}", indented(4)),
        format!("configMaps:\n- content: |-\n{}", indented(6)),
    ];
    assert_eq!(
        rules(CLEAN),
        [
            "api.user: unit=MONTH requests_per_unit=100000000, shadow_mode: false, quota_mode: false\n"
        ]
    );
    for file in &files {
        assert_eq!(rules(file), rules(CLEAN), "{file}");
    }

    let second = CLEAN.replace("api", "other");
    assert_eq!(rules(&format!("{CLEAN}---\n{second}")).len(), 2);
    assert_eq!(
        rules(&format!(
            "kind: ConfigMap\ndata: {{ a: {CLEAN:?}, b: {second:?} }}"
        ))
        .len(),
        2
    );
    assert!(
        rules("domain: api").is_empty()
            && rules("domain: api\ndescriptors: [{ key: a }]").is_empty()
    );
}

#[tokio::test]
async fn values_are_taken_as_they_are_written() {
    let values = [
        "222", "yes", "true", "True", "10.0.0.1", "0x10", "+4930", "007", "$NAME", "'1.10'",
    ];
    let nodes = values.map(|value| format!("  - {{ key: X-Key_a/b, value: {value}, rate_limit: {{ unit: hour, requests_per_unit: 0 }} }}\n"));
    let catch_all =
        "  - { key: X-Key_a/b, value: '*', rate_limit: { unit: hour, requests_per_unit: 9 } }\n";
    let rig = Rig::in_memory(&format!(
        "domain: api\ndescriptors:\n{catch_all}{}",
        nodes.concat()
    ))
    .await;
    for value in values {
        assert_eq!(
            call(
                rig.next(),
                &format!("X-Key_a/b={}", value.trim_matches('\''))
            )
            .await,
            "OVER_LIMIT 0!",
            "{value}"
        );
    }
    assert_eq!(call(rig.next(), "X-Key_a/b=16").await, "OK 8");
}

#[test]
fn what_it_rejects_is_rejected_with_the_line() {
    let cases = [
        ("{ key: '' }", "needs a key"),
        ("{ key: a, value: 1.5 }", "put text in quotes"),
        (
            "{ key: a }, { key: a, value: '' }",
            "`api.a` is defined twice",
        ),
        (
            "{ key: a, rate_limit: { requests_per_unit: 1 } }",
            "unknown unit",
        ),
        (
            "{ key: a, rate_limit: { unit: minutes } }",
            "did you mean `minute`?",
        ),
        (
            "{ key: a, rate_limit: { unit: day, unlimited: true } }",
            "has no unit",
        ),
        (
            "{ key: a, rate_limit: { unit: day, requests_per_unit: 4294967296 } }",
            "the most is 4294967295",
        ),
        (
            "{ key: a, rate_limit: { unit: day, name: n, replaces: [{ name: n }] } }",
            "another limit",
        ),
        (
            "{ key: a, rate_limit: { unit: day, shadow_mode: true } }",
            "unknown key `shadow_mode`",
        ),
        (
            "{ key: a, value: b, share_threshold: true }",
            "needs a value with a `*`",
        ),
        ("a", "expected a descriptor"),
    ];
    for (nodes, cause) in cases {
        let error = Ruleset::parse(
            &format!("domain: api\ndescriptors: [{nodes}]"),
            Default::default(),
        )
        .unwrap_err()
        .to_string();
        assert!(
            error.starts_with("policy:2:") && error.contains(cause),
            "{nodes}: {error}"
        );
    }
}

#[test]
fn a_misspelt_descriptors_key_is_offered_its_spelling() {
    let text = CLEAN.replace("descriptors", "descriptor");
    let error = Ruleset::parse(&text, Default::default()).unwrap_err();
    assert!(
        error.cause.ends_with("did you mean `descriptors`?"),
        "{error}"
    );
}

#[test]
fn both_dialects_share_a_folder_and_domains_can_merge() {
    let folder = TempDir::new().unwrap();
    write(folder.path(), "old rules.yml", CLEAN);
    write(folder.path(), "new.yaml", "domain: new\nlimits: []");
    let path = folder.path().to_str().unwrap();
    let (_, output) = weir(&["check", path]);
    assert!(output.contains("api has 1 rule,"), "{output}");
    assert!(output.contains("new has 0 routes"), "{output}");

    write(folder.path(), "more.yaml", &CLEAN.replace("user", "team"));
    let (_, output) = weir(&["check", path]);
    let twice = format!("domain `api` is defined twice, here and in {path}/more.yaml:");
    assert!(output.contains(&twice), "{output}");
    let (_, output) = weir(&["check", "--merge-domains", path]);
    assert!(output.contains("api has 2 rules"), "{output}");

    // The library reads the same folder, and passes over the other dialect.
    let policy = Policy::load(folder.path(), Default::default()).unwrap();
    assert!(policy.find_domain("new").is_ok());
    assert!(
        policy
            .find_domain("api")
            .unwrap_err()
            .contains("only descriptors")
    );
}
