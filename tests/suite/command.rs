//! The `weir` command.

use std::process::Output;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::client::Client;
use crate::support::process::{Weir, write};
use crate::support::project_file;

pub fn weir(arguments: &[&str]) -> (Option<i32>, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = Weir::command().args(arguments).output().unwrap();
    (
        status.code(),
        String::from_utf8([stdout, stderr].concat()).unwrap(),
    )
}

#[test]
fn check_and_serve_reject_a_bad_policy_alike() {
    let folder = TempDir::new().unwrap();
    write(
        folder.path(),
        "a.yaml",
        "domain: a\nlimits: [{ name: one, rate: 1/s }]",
    );
    write(folder.path(), "notes.txt", "not a policy");
    let path = folder.path().to_str().unwrap();
    assert_eq!(
        weir(&["check", path]),
        (Some(0), "ok: domain a has 0 routes and 1 limit\n".into())
    );

    let bad = write(folder.path(), "b b.yml", "domain: b\nlimit: []");
    let expected = format!(
        "error: {}:2:1: limit: unknown key `limit`; did you mean `limits`?\n",
        bad.display()
    );
    assert_eq!(weir(&["check", path]), (Some(1), expected.clone()));
    assert_eq!(weir(&["serve", "--config", path]), (Some(1), expected));
}

#[test]
fn check_reads_every_file_if_told_to() {
    let folder = TempDir::new().unwrap();
    write(folder.path(), "rules", "domain: a\nlimits: []");
    let path = folder.path().to_str().unwrap();
    assert_eq!(
        (
            weir(&["check", path]).0,
            weir(&["check", "--every-file", path]).0
        ),
        (Some(1), Some(0))
    );
}

#[test]
fn mistakes_in_arguments_are_named() {
    for (line, cause) in [
        (
            "serve --config=config/example.yaml --log=warning",
            "--log: `warning` is not error",
        ),
        (
            "explain --config=config/example.yaml tenant=a tenant=b",
            "`tenant` has two different values",
        ),
        (
            "reset tenant=a tenant=b",
            "`tenant` has two different values",
        ),
        ("key remove", "there is no key on standard input"),
    ] {
        let (code, output) = weir(&line.split(' ').collect::<Vec<_>>());
        assert!(
            code == Some(1) && output.contains(cause),
            "{line}: {output}"
        );
    }
}

#[test]
fn a_bad_redis_url_is_not_repeated() {
    let (code, output) = weir(&[
        "serve",
        "--config=config/example.yaml",
        "--redis=rediz://:hunter2@127.0.0.1",
    ]);
    assert!(
        code == Some(1)
            && output.contains("--redis: expected a URL")
            && !output.contains("hunter2"),
        "{output}"
    );
}

#[tokio::test]
async fn the_readmes_call_passes_and_is_then_refused() {
    let readme = project_file("README.md");
    let call = readme
        .split("-d '")
        .nth(1)
        .and_then(|rest| rest.split('\'').next())
        .unwrap();
    let mut weir = Weir::start(&project_file("config/example.yaml"), &[]);
    let client = Client::of(&weir);
    let first = client.post("/v1/check", call).await;
    let second = client.post("/v1/check", call).await;
    assert_eq!(
        (first.status, second.refusal()),
        (200, (429, "rate", "anonymous"))
    );

    weir.process.signal(Signal::TERM);
    assert!(
        tokio::task::spawn_blocking(move || weir.process.wait())
            .await
            .unwrap()
            .success()
    );
}
