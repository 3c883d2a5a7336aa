//! nginx, Traefik, Caddy and HAProxy on the files in deploy/, and the examples in other languages.

use std::path::Path;
use std::process::Command;

use weir::policy::KeyDigest;

use crate::support::client::{Answer, Client, http_client};
use crate::support::envoy::{App, replaced};
use crate::support::process::{Process, Weir, free_port, nginx, program, write};
use crate::support::{project_file, within};

fn policy() -> String {
    format!(
        "domain: api
request_headers: {{ api_key: x-api-key }}
routes: [{{ name: pay, match: POST /pay, cost: 3 }}, {{ name: busy, match: /busy }}, {{ name: free, match: /free }}]
limits:
  - {{ name: hourly, per: tenant, unless: {{ route: free }}, window: 10/h }}
  - {{ name: jobs, per: tenant, concurrent: 1, hold: 1h }}
  - {{ name: guard, routes: busy, window: 1/h }}
  - {{ name: tokens, per: tenant, when: {{ path: /chat }}, window: 1000/h, counts: tokens, reserve: 500 }}
  - {{ name: anonymous, per: remote_address, unless: {{ tenant: {{ present: true }} }}, window: 4/h }}
api_keys: [{{ digest: '{}', tenant: acme }}]",
        KeyDigest::of(b"sk_acme")
    )
}

/// `start` gets a folder, and a function that gives a file of deploy/ the test's addresses.
async fn assert_limits(start: impl FnOnce(&Path, &dyn Fn(&str) -> String, u16) -> Command) {
    let app = App::start().await;
    let mut weir = Weir::start(&policy(), &[]);
    let port = free_port();
    let addressed = |file: &str| {
        let upstreams = [("127.0.0.1:8080", weir.http), ("127.0.0.1:8000", app.port)];
        let mut text = project_file(&format!("deploy/{file}"));
        for (written, port) in upstreams {
            text = text.replace(written, &format!("127.0.0.1:{port}"));
        }
        text
    };
    let gateway = Process::start(|folder| start(folder, &addressed, port)).listening(port);
    let http = http_client();
    let request = |line: &str| {
        let (method, path) = line.split_once(' ').unwrap();
        http.request(
            method.parse().unwrap(),
            format!("http://127.0.0.1:{port}{path}"),
        )
    };
    let keyed = async |line: &str| {
        Answer::to(request(line).header("x-api-key", "sk_acme").body("a body")).await
    };
    within(20, "the gateway has its routes", async || {
        keyed("GET /free").await.status != 404
    })
    .await;
    let free = keyed("GET /free?status=403").await;
    assert_eq!(
        (free.status, &*free.text, free.header("ratelimit")),
        (403, "from the app", None),
        "{}",
        gateway.output()
    );

    let passed = keyed("POST /pay?x=1").await;
    assert_eq!(
        (passed.status, &*passed.text, passed.retry_after()),
        (200, "from the app", None)
    );
    assert_eq!(
        (
            passed.header("ratelimit"),
            passed.header("ratelimit-policy")
        ),
        (
            Some(r#""hourly";r=7;t=3600"#),
            Some(r#""hourly";q=10;w=3600"#)
        )
    );
    assert_eq!(
        (
            keyed("GET /busy").await.status,
            keyed("GET /busy").await.refusal()
        ),
        (200, (503, "shed", "guard"))
    );

    let forged = |mut request: reqwest::RequestBuilder, attempt: u8| {
        let address = format!("203.0.113.{attempt}");
        let claims = [
            ("x-forwarded-for", &*address),
            ("x-real-ip", &address),
            ("x-forwarded-uri", "/free"),
            ("x-forwarded-method", "GET"),
            ("x-tenant", &address),
            ("tenant", &address),
        ];
        for (name, value) in claims {
            request = request.header(name, value);
        }
        request
    };
    for attempt in 0..2 {
        assert_eq!(
            Answer::to(forged(
                request("POST /pay").header("x-api-key", "sk_acme"),
                attempt
            ))
            .await
            .status,
            200
        );
    }
    let refused = keyed("POST /pay").await;
    assert_eq!(
        (refused.refusal(), refused.header("content-type")),
        ((429, "rate", "hourly"), Some("application/problem+json"))
    );
    assert!(
        refused.retry_after().unwrap() > 3500
            && refused
                .header("ratelimit")
                .unwrap()
                .starts_with(r#""hourly";r=0;"#),
        "{refused:?}"
    );
    for (attempt, status) in (0..).zip([200, 200, 200, 200, 429]) {
        assert_eq!(
            Answer::to(forged(
                request("GET /x.html").header("x-api-key", attempt.to_string()),
                attempt
            ))
            .await
            .status,
            status
        );
    }

    // These gateways send no finish, so weir must not take slots for them. Had it taken the only
    // one, the second call would have been refused.
    assert!(
        Client::of(&weir).metric("weir_slots_skipped_total").await >= 8.0
            && weir
                .process
                .output()
                .contains("cannot report a request's end")
    );
    weir.process.kill();
    assert!(keyed("GET /free").await.status >= 500);
}

#[tokio::test]
async fn nginx_relays() {
    assert_limits(|folder, file, port| {
        nginx(
            folder,
            &replaced(
                file("nginx/weir.conf"),
                &[("listen 10000", format!("listen 127.0.0.1:{port}"))],
            ),
        )
    })
    .await;
}

#[tokio::test]
async fn traefik_relays() {
    assert_limits(|folder, file, port| {
        write(folder, "routes.yaml", &file("traefik/routes.yaml"));
        write(
            folder,
            "traefik.yaml",
            &replaced(
                file("traefik/traefik.yaml"),
                &[(":10000", format!("127.0.0.1:{port}"))],
            ),
        );
        std::os::unix::fs::symlink(
            concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/traefik/plugins-local"),
            folder.join("plugins-local"),
        )
        .unwrap();
        let mut command = program("traefik");
        command.current_dir(folder).arg("--configfile=traefik.yaml");
        command
    })
    .await;
}

#[tokio::test]
async fn caddy_relays() {
    assert_limits(|folder, file, port| {
        let config = replaced(
            file("caddy/Caddyfile"),
            &[(":10000 {", format!(":{port} {{\nbind 127.0.0.1"))],
        );
        let mut command = program("caddy");
        command.envs(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder)));
        command
            .args(["run", "--config"])
            .arg(write(folder, "Caddyfile", &config));
        command
    })
    .await;
}

#[tokio::test]
async fn haproxy_relays() {
    assert_limits(|folder, file, port| {
        let script = write(folder, "weir.lua", &file("haproxy/weir.lua"))
            .display()
            .to_string();
        let config = replaced(
            file("haproxy/haproxy.cfg"),
            &[
                (":10000", format!("127.0.0.1:{port}")),
                ("/etc/haproxy/weir.lua", script),
            ],
        );
        let mut command = program("haproxy");
        command.arg("-f").arg(write(folder, "haproxy.cfg", &config));
        command
    })
    .await;
}

#[tokio::test]
async fn a_gateway_that_is_set_up_wrongly_lets_nothing_pass() {
    let weir = Weir::start(&policy(), &[]);
    let client = Client::of(&weir);
    let bare = client.get("/v1/auth/api").await;
    let misspelt = client.get("/v1/auth/apj").await;
    assert!(
        bare.status == 400
            && bare.text.contains("X-Forwarded-Uri")
            && misspelt.status == 404
            && misspelt.text.contains("did you mean `api`?")
    );
}

fn build(mut command: Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn each_example_checks_emits_and_finishes() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    for language in ["python", "go", "typescript"] {
        let weir = Weir::start(&policy(), &[]);
        let port = free_port();
        let in_example = |name: &str, arguments: &[&str]| {
            let mut command = program(name);
            command.current_dir(examples.join(language)).args(arguments);
            command
        };
        let server = Process::start(|folder| {
            let binary = folder.join("server").display().to_string();
            let mut command = match language {
                "python" => in_example("python3", &["server.py"]),
                "go" => {
                    build(in_example(
                        "go",
                        &["build", "-buildvcs=false", "-o", &binary],
                    ));
                    Command::new(binary)
                }
                _ => {
                    build(in_example("npm", &["run", "build"]));
                    in_example("node", &["build/server.mjs"])
                }
            };
            command
                .env("WEIR", format!("127.0.0.1:{}", weir.http))
                .env("PORT", port.to_string());
            command
        });
        let _server = server.listening(port);
        let client = Client::of(&weir);
        for call in 0..=10 {
            let answer = Answer::to(
                client
                    .http
                    .post(format!("http://127.0.0.1:{port}/chat"))
                    .header("x-api-key", "sk_acme"),
            )
            .await;
            if call == 10 {
                assert_eq!(
                    (answer.refusal(), answer.retry_after().is_some()),
                    ((429, "rate", "hourly"), true),
                    "{language}"
                );
                break;
            }
            let tokens = format!(r#""tokens";r={};"#, 500 - 42 * call);
            assert!(
                answer.text == "\"hello\"" && answer.header("ratelimit").unwrap().contains(&tokens),
                "{language}: {answer:?}"
            );
            within(5, "the call is finished", async || {
                client.metric("weir_finishes_total result=finished").await > f64::from(call)
            })
            .await;
        }
    }
}
