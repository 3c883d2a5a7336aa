//! The console and the replay's report, in headless Chromium. With `WEIR_TEST_SCREENSHOTS` set to a
//! folder, pictures of them are left there.

use base64::Engine;
use serde_json::{Value, json};
use tempfile::TempDir;
use weir::policy::KeyDigest;

use crate::command::weir;
use crate::support::client::{Answer, Client, http_client};
use crate::support::process::{Process, Redis, Weir, free_port, program, write};
use crate::support::{project_file, within};

const MARKUP: &str = "<img/src=x/onerror=alert(1)>";

struct Browser {
    session: String,
    driver: Process,
}

impl Browser {
    async fn start() -> Self {
        let port = free_port();
        let driver = Process::start(|_| {
            let mut command = program("chromedriver");
            command.arg(format!("--port={port}"));
            command
        });
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            driver: driver.listening(port),
        };
        // `--remote-debugging-pipe` makes the browser end when its driver does.
        let flags = "--headless --no-sandbox --remote-debugging-pipe --disable-gpu --disable-dev-shm-usage --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync --window-size=1280,1000";
        let flags: Vec<_> = flags
            .split(' ')
            .chain(["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"])
            .collect();
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": flags } } } })).await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let ask = || {
            Answer::to(
                http_client()
                    .post(format!("{}{path}", self.session))
                    .json(&body),
            )
        };
        let mut answer = ask().await;
        if answer.status != 200 {
            // The live page reloads itself, which can abort a command.
            answer = ask().await;
        }
        assert_eq!(answer.status, 200, "{answer:?} {}", self.driver.output());
        answer.body["value"].take()
    }

    async fn run(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({ "script": script, "args": [] }))
            .await
    }

    async fn text(&self) -> String {
        let text = self.run("return document.querySelector('img, script') ? 'markup got in' : document.body?.innerText ?? ''").await;
        crate::trying::words(text.as_str().unwrap())
    }

    async fn open(&self, url: &str) -> String {
        self.post("/url", json!({ "url": url })).await;
        self.text().await
    }

    /// Switches to a colour scheme, takes a picture if asked to, and returns the background's colour.
    async fn view(&self, name: &str, scheme: &str) -> Value {
        let cdp = async |cmd: &str, params| {
            self.post("/goog/cdp/execute", json!({ "cmd": cmd, "params": params }))
                .await
        };
        cdp(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        )
        .await;
        if let Ok(folder) = std::env::var("WEIR_TEST_SCREENSHOTS") {
            let picture = cdp(
                "Page.captureScreenshot",
                json!({ "captureBeyondViewport": true }),
            )
            .await;
            let png = base64::engine::general_purpose::STANDARD
                .decode(picture["data"].as_str().unwrap())
                .unwrap();
            std::fs::write(format!("{folder}/{name}-{scheme}.png"), png).unwrap();
        }
        self.run("return getComputedStyle(document.body).backgroundColor")
            .await
    }
}

#[tokio::test]
async fn the_console_shows_all_replicas_and_keeps_names_as_text() {
    let more = "limits:
  - { name: hourly, per: [tenant], window: 40/h, counts: requests, unless: { plan: pro } }
  - { name: tighter-hourly, per: [tenant], window: 25/h, counts: requests, mode: observe }
  - { name: database, utilisation: true, shed: { low: 70% } }
";
    let policy = project_file("config/example.yaml")
        .replacen("\nlimits:", &format!("\n{more}"), 1)
        .replace("25/s", "250/s")
        .replace("burst: 200 ", "burst: 900 ");
    let policy = format!(
        "{policy}api_keys: [{{ digest: '{}', tenant: acme }}]",
        KeyDigest::of(b"sk_secret")
    );
    let redis = Redis::start();
    let browser = Browser::start().await;
    let replicas = [(); 2].map(|()| {
        Weir::start(
            &policy,
            &[&format!("--redis={}", redis.url()), "--redis-timeout=2s"],
        )
    });
    let clients = replicas.each_ref().map(Client::of);
    clients[0]
        .post(
            "/v1/utilisation",
            json!({ "domain": "api", "limit": "database", "utilisation": 0.82, "ttl_ms": 60_000 }),
        )
        .await;
    let callers = [
        ("api_key=sk_secret method=POST path=/v1/payments/7", 92),
        ("tenant=shop-eu method=POST path=/v1/chat", 58),
        (&format!("tenant={MARKUP}"), 6),
        ("remote_address=203.0.113.7", 64),
        ("tenant=analytics path=/v1/reports/sales", 14),
    ];
    for (call, times) in callers {
        for client in clients.iter().cycle().take(times) {
            client.check(call).await;
        }
    }

    let console = format!("{}/console", clients[0].admin_url);
    let parts = [
        "api acme 92",
        "api shop-eu hourly 18",
        "api acme tighter-hourly 67",
        "api reports shed 14",
        "api database 82 14",
        "2 replicas shown",
        MARKUP,
    ];
    within(15, "the other replica's calls show", async || {
        let text = browser.open(&console).await;
        println!("{text}");
        parts.iter().all(|part| text.contains(part))
    })
    .await;
    let text = browser.text().await;
    assert!(
        text.contains("address #") && !text.contains("203.0.113") && !text.contains("sk_secret")
    );
    assert_ne!(
        browser.view("console", "dark").await,
        browser.view("console", "light").await
    );
    assert!(
        browser
            .open(&format!("{console}/policy"))
            .await
            .contains("tighter-hourly tenant 25/h observe")
    );

    for (fill, expected) in [
        (
            "document.forms[0].elements['attributes'].value = 'tennant=acme'; explain.click()"
                .to_owned(),
            "read by nothing tennant",
        ),
        (
            format!("document.forms[1].tenant.value = '{MARKUP}'; usage.click()"),
            "hourly 40/h 34 6",
        ),
    ] {
        browser.open(&format!("{console}/ask")).await;
        browser.run(&fill).await;
        within(5, expected, async || {
            browser.text().await.contains(expected)
        })
        .await;
    }
    browser.view("ask", "light").await;

    let logs = || {
        replicas
            .iter()
            .map(|replica| replica.process.output())
            .collect::<String>()
    };
    within(10, "the first refusal is announced", async || {
        logs().contains("first_refusal") && logs().contains("would refuse")
    })
    .await;
    assert!(
        logs().matches("first_refusal").count() == 1 && !logs().contains("203.0.113"),
        "{}",
        logs()
    );
    drop(redis);
    within(10, "the outage shows", async || {
        browser
            .open(&console)
            .await
            .contains("The store is unusable")
    })
    .await;

    let folder = TempDir::new().unwrap();
    let log = crate::replay::log_with_a_looper().replace("203.0.113.66", MARKUP);
    let [log, report] = [
        write(folder.path(), "log", &log),
        folder.path().join("report.html"),
    ]
    .map(|path| path.display().to_string());
    assert_eq!(
        weir(&["replay", "config/example.yaml", &log, "--html", &report]).0,
        Some(0)
    );
    assert!(
        browser
            .open(&format!("file://{report}"))
            .await
            .contains(&format!("{MARKUP} 3000 2940"))
    );
    assert_eq!(
        browser
            .run("return document.querySelectorAll('svg').length")
            .await,
        2
    );
    browser.view("replay", "light").await;
    http_client().delete(&browser.session).send().await.unwrap();
}

#[tokio::test]
async fn only_the_console_takes_the_token_as_a_password() {
    let folder = TempDir::new().unwrap();
    let token = write(folder.path(), "token", "a-long-enough-token");
    let running = Weir::start(
        &project_file("config/example.yaml"),
        &[&format!("--admin-token-file={}", token.display())],
    );
    for (path, password, status) in [
        ("console", "a-long-enough-token", 200),
        ("console", "wrong", 401),
        ("v1/status", "a-long-enough-token", 401),
    ] {
        let request = http_client()
            .get(format!("http://127.0.0.1:{}/{path}", running.admin))
            .basic_auth("any", Some(password));
        assert_eq!(
            Answer::to(request).await.status,
            status,
            "{path} {password}"
        );
    }
}
