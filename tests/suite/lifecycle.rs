//! Reloads, rollouts, TLS, and the limits on what a replica takes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::certificates::Authority;
use crate::support::client::{Answer, Client, descriptor, envoy_call};
use crate::support::process::{Weir, free_port, write};
use crate::support::within;

fn policy(size: &str) -> String {
    format!("domain: api\nlimits:\n  - {{ name: hourly, per: tenant, window: {size} }}\n")
}

async fn passes(client: &Client, calls: usize) -> usize {
    futures_util::future::join_all((0..calls).map(|_| client.check("tenant=a")))
        .await
        .iter()
        .filter(|answer| answer.passed())
        .count()
}

async fn until_limit_is(client: &Client, size: u64) {
    within(2, "the new policy applies", async || {
        client.check("tenant=probe cost=0").await.limit("hourly")["limit"] == size
    })
    .await;
}

/// Waits until every place that reports a failed reload names the cause.
async fn until_failure_is_reported(weir: &Weir, cause: &str) {
    let client = Client::of(weir);
    within(2, cause, async || {
        client.get("/readyz").await.text.contains(cause)
    })
    .await;
    let status = Answer::to(client.http.get(format!("{}/v1/status", client.admin_url))).await;
    assert!(status.text.contains(cause), "{}", status.text);
    assert!(weir.process.output().contains(cause));
    assert_eq!(client.metric("weir_policy_reload_failed").await, 1.0);
}

#[tokio::test]
async fn a_bad_reload_is_loud_and_changes_nothing() {
    let weir = Weir::start(&policy("5/h"), &[]);
    let client = Client::of(&weir);
    let folder = weir.process.folder.path();
    assert_eq!(passes(&client, 2).await, 2);

    let saves = [
        (&*policy("5/huor"), "policy.yaml:3"),
        ("", "no policy here"),
        ("domain: api\n", "has lost its `limits`"),
    ];
    for (text, cause) in saves {
        write(folder, "policy.yaml", text);
        until_failure_is_reported(&weir, cause).await;
        assert_eq!(client.check("tenant=a cost=0").await.left("hourly"), 3);
    }
    fs::remove_file(folder.join("policy.yaml")).unwrap();
    until_failure_is_reported(&weir, "No such file").await;
    assert_eq!(passes(&client, 9).await, 3);

    write(folder, "policy.yaml", &policy("7/h"));
    weir.process.signal(Signal::HUP);
    until_limit_is(&client, 7).await;
    assert_eq!(client.metric("weir_policy_reload_failed").await, 0.0);
    assert_eq!(passes(&client, 9).await, 2);
}

#[tokio::test]
async fn a_shorter_file_is_loaded_within_a_second() {
    let first = "domain: api\nlimits:\n  - name: hourly\n    per: tenant\n    concurrent: 100";
    let longer = format!("{first}0\n  - {{ name: other, per: user, window: 5/h }}\n");
    let weir = Weir::start(&longer, &[]);
    let client = Client::of(&weir);
    // Each version is the start of the one before, as a file is while it is being written.
    let versions = [
        (format!("{first}0\n"), 1000),
        (first.to_owned(), 100),
        (first.replace("100", "10"), 10),
    ];
    for (text, size) in versions {
        write(weir.process.folder.path(), "policy.yaml", &text);
        within(1, "the shorter file applies", async || {
            let answer = client.check("tenant=a user=u").await;
            let limits = answer.body["limits"].as_array().unwrap();
            limits.len() == 1 && limits[0]["limit"] == size
        })
        .await;
        assert_eq!(client.metric("weir_policy_reload_failed").await, 0.0);
    }
}

#[tokio::test]
async fn a_copy_that_keeps_the_length_and_the_time_is_noticed() {
    let weir = Weir::start(&policy("5/h"), &[]);
    let path = weir.process.folder.path().join("policy.yaml");
    let modified = path.metadata().unwrap().modified().unwrap();
    fs::write(&path, policy("7/h")).unwrap();
    fs::File::open(&path)
        .unwrap()
        .set_modified(modified)
        .unwrap();
    until_limit_is(&Client::of(&weir), 7).await;
}

#[tokio::test]
async fn one_teams_typo_holds_up_no_other_team() {
    let descriptors = |domain: &str, limit: &str| {
        let rule =
            format!("{{ key: k, rate_limit: {{ unit: hour, requests_per_unit: {limit} }} }}");
        format!("domain: {domain}\ndescriptors: [{rule}]\n")
    };
    let teams = |folder: &Path| {
        let teams = folder.join("teams");
        fs::create_dir(&teams).unwrap();
        write(&teams, "api.yaml", &policy("5/h"));
        write(&teams, "search.yaml", &descriptors("search", "11"));
        teams
    };
    let weir = Weir::start_on(free_port(), teams, &[]);
    let client = Client::of(&weir);
    let teams = weir.process.folder.path().join("teams");
    let search_rules = async || {
        let page = client.http.get(format!("{}/rlconfig", client.admin_url));
        Answer::to(page).await.text
    };

    write(&teams, "search.yaml", &descriptors("search", "twelve"));
    write(&teams, "api.yaml", &policy("7/h"));
    until_limit_is(&client, 7).await;
    until_failure_is_reported(&weir, "search.yaml:2").await;
    until_failure_is_reported(&weir, "kept as before: `search`").await;
    assert!(search_rules().await.contains("requests_per_unit=11"));

    write(&teams, "search.yaml", &descriptors("search", "12"));
    write(&teams, "api.yaml", "domain: api\nlimits: [}");
    until_failure_is_reported(&weir, "kept as before: `api`").await;
    assert!(search_rules().await.contains("requests_per_unit=12"));
    assert_eq!(passes(&client, 9).await, 7);

    // A replica that starts now has no version of `api` to keep.
    let config = format!("--config={}", teams.display());
    let (code, output) =
        crate::command::weir(&["serve", &config, "--grpc=0", "--http=0", "--admin=0"]);
    assert!(code == Some(1) && output.contains("api.yaml:2"), "{output}");

    fs::remove_file(teams.join("api.yaml")).unwrap();
    within(2, "the failure ends with its file", async || {
        client.metric("weir_policy_reload_failed").await == 0.0
    })
    .await;
}

fn mount(folder: &Path, version: &str, size: &str) {
    fs::create_dir_all(folder.join(version)).unwrap();
    write(&folder.join(version), "policy.yaml", &policy(size));
    symlink(version, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
}

#[tokio::test]
async fn a_kubernetes_mount_loads_once_and_follows_its_link() {
    for config in ["mount", "mount/policy.yaml"] {
        let mounted = |folder: &Path| {
            mount(&folder.join("mount"), "..2028_01_10", "5/h");
            symlink("..data/policy.yaml", folder.join("mount/policy.yaml")).unwrap();
            folder.join(config)
        };
        let weir = Weir::start_on(free_port(), mounted, &[]);
        let client = Client::of(&weir);
        assert_eq!(passes(&client, 9).await, 5);
        mount(
            &weir.process.folder.path().join("mount"),
            "..2028_01_11",
            "9/h",
        );
        until_limit_is(&client, 9).await;
        assert_eq!(passes(&client, 9).await, 4);
    }
}

/// The gRPC port of the first replica that says it is ready.
async fn first_ready(replicas: &[(u16, Client)]) -> Option<u16> {
    for (grpc, client) in replicas {
        let probe = client.http.get(format!("{}/readyz", client.http_url));
        if probe.send().await.is_ok_and(|ready| ready.status() == 200) {
            return Some(*grpc);
        }
    }
    None
}

/// Sends each connection to the next replica that is ready, as a Kubernetes service does.
async fn balancer(replicas: Arc<std::sync::Mutex<Vec<(u16, Client)>>>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let turn = AtomicUsize::new(0);
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut candidates = replicas.lock().unwrap().clone();
            let first = turn.fetch_add(1, Ordering::SeqCst) % candidates.len();
            candidates.rotate_left(first);
            let Some(grpc) = first_ready(&candidates).await else {
                continue;
            };
            let mut far = TcpStream::connect(("127.0.0.1", grpc)).await.unwrap();
            near.set_nodelay(true).unwrap();
            far.set_nodelay(true).unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    port
}

#[tokio::test]
async fn a_rollout_fails_no_call_and_a_new_replica_gets_its_share() {
    let start = || {
        Weir::start(
            &policy("1000000/h"),
            &["--max-connection-age=1s", "--drain-time=500ms"],
        )
    };
    let listed = |weir: &Weir| (weir.grpc, Client::of(weir));
    let mut replicas = vec![start(), start()];
    let endpoints = Arc::new(std::sync::Mutex::new(
        replicas.iter().map(listed).collect::<Vec<_>>(),
    ));
    let port = balancer(endpoints.clone()).await;
    let running = Arc::new(AtomicBool::new(true));
    // Five callers, each at 100 calls a second. A call that fails ends its caller with a panic.
    let callers = [(); 5].map(|()| {
        let client = Client::new(port, 0, 0);
        let running = running.clone();
        tokio::spawn(async move {
            let mut pace = tokio::time::interval(Duration::from_millis(10));
            while running.load(Ordering::SeqCst) {
                pace.tick().await;
                assert_eq!(
                    client
                        .should_rate_limit(envoy_call([descriptor("tenant=a")]))
                        .await
                        .overall_code,
                    1
                );
            }
        })
    });

    for _ in 0..2 {
        let mut old = replicas.remove(0);
        let signalled = Instant::now();
        let client = Client::of(&old);
        within(30, "it has calls", async || {
            client.metric("weir_decisions_total").await > 20.0
        })
        .await;
        old.process.signal(Signal::TERM);
        within(2, "it turns unready", async || {
            client.get("/readyz").await.status == 503
        })
        .await;
        assert_eq!(client.get("/healthcheck").await.status, 200);
        assert!(
            tokio::task::spawn_blocking(move || old.process.wait())
                .await
                .unwrap()
                .success()
                && signalled.elapsed().as_secs() < 35
        );
        replicas.push(tokio::task::spawn_blocking(start).await.unwrap());
        *endpoints.lock().unwrap() = replicas.iter().map(listed).collect();
    }
    let third = tokio::task::spawn_blocking(start).await.unwrap();
    endpoints.lock().unwrap().push(listed(&third));
    within(3, "the third replica gets calls", async || {
        Client::of(&third).metric("weir_decisions_total").await > 0.0
    })
    .await;
    running.store(false, Ordering::SeqCst);
    futures_util::future::try_join_all(callers).await.unwrap();
}

#[tokio::test]
async fn listeners_demand_client_certificates_and_take_new_ones_of_their_own() {
    let authority = Authority::new();
    let next = Authority::new();
    let [certificate, key] = authority.issue("weir");
    let flags = [
        "--tls-cert",
        &certificate,
        "--tls-key",
        &key,
        "--tls-client-ca",
        &authority.certificate,
        "--tls-client-name=envoy",
    ];
    let weir = Weir::start(&policy("5/h"), &flags);
    let answers = async |port: u16, trusted: &Authority, identity: Option<[String; 2]>| {
        let trusted =
            reqwest::Certificate::from_pem(&fs::read(&trusted.certificate).unwrap()).unwrap();
        let identity = identity.map(|files| {
            reqwest::Identity::from_pem(&files.map(|file| fs::read(file).unwrap()).concat())
                .unwrap()
        });
        let client = identity.into_iter().fold(
            reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([trusted]),
            |client, identity| client.identity(identity),
        );
        client
            .build()
            .unwrap()
            .get(format!("https://127.0.0.1:{port}/healthcheck"))
            .send()
            .await
            .is_ok()
    };
    assert!(
        answers(weir.http, &authority, Some(authority.issue("envoy"))).await
            && answers(weir.admin, &authority, Some(authority.issue("envoy"))).await
    );
    for identity in [
        None,
        Some(authority.issue("somebody-else")),
        Some(next.issue("envoy")),
    ] {
        assert!(!answers(weir.http, &authority, identity).await);
    }
    let [envoys_certificate, envoys_key] =
        authority.issue("envoy").map(|file| fs::read(file).unwrap());
    let tls = tonic::transport::ClientTlsConfig::new().ca_certificate(
        tonic::transport::Certificate::from_pem(fs::read(&authority.certificate).unwrap()),
    );
    let endpoint =
        tonic::transport::Endpoint::from_shared(format!("https://127.0.0.1:{}", weir.grpc))
            .unwrap();
    let channel = endpoint
        .tls_config(tls.identity(tonic::transport::Identity::from_pem(
            envoys_certificate,
            envoys_key,
        )))
        .unwrap()
        .connect_lazy();
    assert_eq!(
        Client {
            channel,
            ..Client::of(&weir)
        }
        .should_rate_limit(envoy_call([descriptor("tenant=a")]))
        .await
        .overall_code,
        1
    );

    let [new_certificate, new_key] = next.issue("weir");
    fs::copy(new_certificate, &certificate).unwrap();
    within(3, "half a change is refused", async || {
        weir.process.output().contains("keeping the old ones")
    })
    .await;
    assert!(answers(weir.http, &authority, Some(authority.issue("envoy"))).await);
    fs::copy(new_key, &key).unwrap();
    within(3, "the new certificate is served", async || {
        answers(weir.http, &next, Some(authority.issue("envoy"))).await
    })
    .await;
}

#[tokio::test]
async fn connections_past_the_limit_are_closed_at_once() {
    let weir = Weir::start(&policy("5/h"), &["--max-connections=3"]);
    let mut sockets = Vec::new();
    for _ in 0..4 {
        sockets.push(TcpStream::connect(("127.0.0.1", weir.grpc)).await.unwrap());
    }
    let mut greetings = Vec::new();
    for socket in &mut sockets {
        socket
            .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            .await
            .unwrap();
        greetings.push(
            socket
                .read(&mut [0; 64])
                .await
                .is_ok_and(|length| length > 0),
        );
    }
    assert_eq!(greetings, [true, true, true, false]);
    let client = Client::of(&weir);
    assert_eq!(client.metric("weir_connections_refused_total").await, 1.0);
    assert_eq!(client.get("/healthcheck").await.status, 200);
}

#[tokio::test]
async fn memory_is_bounded_under_a_spray_of_keys() {
    let weir = Weir::start(&policy("100/h"), &["--max-keys=2000", "--workers=1"]);
    let client = Client::of(&weir);
    assert_eq!(client.check("tenant=a cost=100").await.left("hourly"), 0);
    let spray = async |keys: std::ops::Range<u32>| {
        let call = async |key| {
            assert_eq!(
                client
                    .should_rate_limit(envoy_call([descriptor(&format!("tenant={key}"))]))
                    .await
                    .overall_code,
                1
            )
        };
        futures_util::StreamExt::for_each_concurrent(futures_util::stream::iter(keys), 100, call)
            .await;
        weir.process.memory_mib("RssAnon")
    };
    let early = spray(0..10_000).await;
    let late = spray(10_000..80_000).await;
    assert!(late < early + 6.0, "from {early} to {late} MiB");
    assert_eq!(passes(&client, 1).await, 0);
}

#[test]
fn an_oversized_policy_is_refused() {
    let folder = tempfile::TempDir::new().unwrap();
    let laughs: String = (1..30)
        .map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1))
        .collect();
    let files = [
        (
            format!("domain: a\nlimits: {}", "[".repeat(1 << 20)),
            ":2:264: lists and maps nest more than 128 deep",
        ),
        (format!("limits: {}x", "- ".repeat(10_000)), ":1:9: "),
        (
            format!("l0: &l0 x\n{laughs}"),
            "aliases stand for more than",
        ),
        ("#".repeat(65 << 20), "larger than 64 MiB"),
    ];
    for (text, cause) in files {
        let (code, output) = crate::command::weir(&[
            "check",
            write(folder.path(), "policy.yaml", &text).to_str().unwrap(),
        ]);
        assert!(code == Some(1) && output.contains(cause), "{output}");
    }
}
