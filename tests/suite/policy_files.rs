//! What a running weir and `weir check` do with files that are suspect, hostile or large. The
//! wording of each mistake is tested beside the compiler, in src/policy.

use crate::command::weir;
use crate::support::client::Client;
use crate::support::process::{Weir, free_port, write};
use crate::support::within;
use crate::trying::words;

const GOOD: &str = "domain: api\nlimits: [{ name: hourly, per: tenant, window: 5/h }]\n";

#[tokio::test]
async fn a_warning_is_shown_by_check_and_logged_at_each_load() {
    let server = Weir::start(&GOOD.replace("tenant", "tenat"), &[]);
    let folder = server.process.folder.path();
    let warning = "policy.yaml:2:26: limits[0].per: did you mean `tenant`?";

    let (code, output) = weir(&["check", folder.join("policy.yaml").to_str().unwrap()]);
    assert_eq!(code, Some(0));
    assert!(
        output.contains("warning: ") && output.contains(warning),
        "{output}"
    );
    within(5, "the warning is logged", async || {
        server.process.output().contains(warning)
    })
    .await;

    write(
        folder,
        "policy.yaml",
        &GOOD.replace("tenant", "remote_adress"),
    );
    within(5, "the reload's warning is logged", async || {
        server
            .process
            .output()
            .contains("did you mean `remote_address`?")
    })
    .await;
}

#[tokio::test]
async fn a_file_that_limits_nothing_is_named_by_check_and_at_the_start() {
    let folder = tempfile::TempDir::new().unwrap();
    let files = [
        ("blank.yaml", " \n", ": this file has no domain"),
        (
            "comments.yaml",
            "# domain: a\n---\n",
            ": this file has no domain",
        ),
        (
            "map.yaml",
            "apiVersion: v1\ndata:\n",
            ": this file has no domain",
        ),
        (
            "name.yaml",
            "domain: b\n",
            ":1:1: domain: `b` has no limits",
        ),
        (
            "limits.yaml",
            "domain: c\nlimits:\n",
            ":1:1: domain: `c` has no limits",
        ),
        (
            "keys.yaml",
            "domain: d\ndescriptors:\n- key: k\n",
            ":1:1: domain: `d` has no limits",
        ),
    ];
    write(folder.path(), "good.yaml", GOOD);
    for (name, text, _) in files {
        write(folder.path(), name, text);
    }
    let path = folder.path().to_str().unwrap();
    let (code, output) = weir(&["check", path]);
    assert_eq!(code, Some(0));
    assert_eq!(output.matches("warning: ").count(), files.len(), "{output}");

    let server = Weir::start_on(free_port(), |_| folder.path().to_owned(), &[]);
    for (name, _, cause) in files {
        let warning = format!("{name}{cause}");
        assert!(output.contains(&warning), "{output}");
        within(5, &warning, async || {
            server.process.output().contains(&warning)
        })
        .await;
    }

    write(folder.path(), "good.yaml", "# domain: api\n");
    std::fs::remove_file(folder.path().join("keys.yaml")).unwrap();
    for name in ["api", "d"] {
        let is_removal = |line: &str| {
            line.contains("a domain is removed") && line.contains(&format!("\"{name}\""))
        };
        within(5, "the removal is logged", async || {
            server.process.output().lines().any(is_removal)
        })
        .await;
    }
}

#[tokio::test]
async fn describe_and_explain_show_which_limits_bind_a_call_without_an_amount() {
    let policy = "domain: api\nlimits:
- { name: settled, per: tenant, window: 10/h, counts: tokens }
- { name: unsettled, per: tenant, window: 10/h, counts: tokens, settle: false }
- { name: slots, per: tenant, concurrent: 10, counts: tokens }";
    let server = Weir::start(policy, &[]);
    let file = server.process.folder.path().join("policy.yaml");
    let (_, markdown) = weir(&["describe", file.to_str().unwrap()]);
    for row in [
        "| settled | tokens | tenant | all |",
        "| unsettled | tokens | tenant | all (some calls) |",
        "| slots | tokens | tenant | all (some calls) |",
    ] {
        assert!(markdown.contains(row), "{markdown}");
    }

    let client = Client::of(&server);
    client.check("tenant=a tokens=10").await;
    assert_eq!(client.check("tenant=a").await.refusal().2, "settled");
    let admin = format!("--admin={}", server.admin);
    let told = words(&weir(&["explain", &admin, "tenant=a"]).1);
    for part in [
        "enforce 0 0 Limits that do not",
        "unsettled the call has no `tokens`",
        "slots the call has no `tokens`",
    ] {
        assert!(told.contains(part), "{told}");
    }
}

#[tokio::test]
async fn a_file_past_the_bounds_is_refused_and_the_old_policy_stays() {
    let server = Weir::start(GOOD, &[]);
    let client = Client::of(&server);
    let memory_before = server.process.memory_mib("VmHWM");

    let items = vec!["x"; 8000].join(",");
    let aliases = vec!["*a"; 8000].join(",");
    let files = [
        (
            format!("{GOOD}exempt: {{ a: &a [{items}], b: [{aliases}] }}\n"),
            "aliases stand for more than",
        ),
        (
            format!("{GOOD}exempt: {}\n", "[".repeat(100_000)),
            "nest more than 128 deep",
        ),
    ];
    let mut left = 5;
    for (text, cause) in files {
        write(server.process.folder.path(), "policy.yaml", &text);
        within(5, cause, async || server.process.output().contains(cause)).await;
        assert_eq!(client.metric("weir_policy_reload_failed").await, 1.0);
        left -= 1;
        assert_eq!(client.check("tenant=a").await.left("hourly"), left);
    }
    assert!(server.process.memory_mib("VmHWM") < memory_before + 50.0);
}

#[tokio::test]
async fn a_thousand_regexes_fit_in_little_memory() {
    let mut policy = String::from("domain: api\nlimits:\n");
    for number in 0..1000 {
        policy += &format!(
            "- {{ name: l{number}, per: user, window: 5/h, when: {{ user: {{ regex: 'c{number}-\\w{{1,16}}' }} }} }}\n"
        );
    }
    let server = Weir::start(&policy, &[]);
    let client = Client::of(&server);
    assert_eq!(client.check("user=c7-ivo").await.left("l7"), 4);
    assert_eq!(client.check("user=c999-größe").await.left("l999"), 4);
    let memory = server.process.memory_mib("VmHWM");
    assert!(memory < 200.0, "{memory} MiB");
}

/// The tenants come by a reload, since an unoptimised build reads them for longer than a start may take.
#[tokio::test]
async fn three_hundred_thousand_tenants_fit_in_little_memory() {
    let server = Weir::start(GOOD, &[]);
    let client = Client::of(&server);
    let mut policy = format!("{GOOD}plans: {{ pro: {{ hourly: 9/h }} }}\ntenants:\n");
    for number in 0..300_000 {
        policy += &format!("  customer-{number}: {{ plan: pro }}\n");
    }
    write(server.process.folder.path(), "policy.yaml", &policy);
    within(120, "the last tenant has its plan", async || {
        client
            .check("tenant=customer-299999 cost=0")
            .await
            .left("hourly")
            == 9
    })
    .await;
    let memory = server.process.memory_mib("VmHWM");
    assert!(memory < 200.0, "{memory} MiB");
}
