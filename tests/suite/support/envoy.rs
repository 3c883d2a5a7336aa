//! A real Envoy on a file from deploy/, in front of two weir replicas, a Redis and a small app.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::{Query, State};
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::client::{Answer, Client, http_client};
use super::process::{Process, Redis, Weir, free_port, program, write};
use super::{project_file, within};

pub const SIGNING_KEY: &[u8] = b"the key with which tests sign tokens";

/// Answers as the query tells it to.
pub struct App {
    pub port: u16,
    pub arrivals: AtomicUsize,
    /// A request with `wait` takes a permit before it is answered.
    pub gate: Semaphore,
}

#[derive(Deserialize)]
struct Instructions {
    status: Option<u16>,
    tokens: Option<String>,
    wait: Option<String>,
}

impl App {
    pub async fn start() -> Arc<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let app = Arc::new(Self {
            port,
            arrivals: AtomicUsize::new(0),
            gate: Semaphore::new(0),
        });
        tokio::spawn(
            axum::serve(
                listener,
                axum::Router::new().fallback(answer).with_state(app.clone()),
            )
            .into_future(),
        );
        app
    }

    pub async fn until_arrived(&self, requests: usize) {
        within(10, "requests reach the app", async || {
            self.arrivals.load(Ordering::SeqCst) >= requests
        })
        .await;
    }
}

async fn answer(
    State(app): State<Arc<App>>,
    Query(instructions): Query<Instructions>,
) -> impl IntoResponse {
    app.arrivals.fetch_add(1, Ordering::SeqCst);
    if instructions.wait.is_some() {
        app.gate.acquire().await.unwrap().forget();
    }
    let tokens = instructions
        .tokens
        .map(|tokens| [("x-tokens-used", tokens)]);
    (
        StatusCode::from_u16(instructions.status.unwrap_or(200)).unwrap(),
        tokens,
        "from the app",
    )
}

/// Replaces text that must be there.
pub fn replaced(mut text: String, changes: &[(&str, String)]) -> String {
    for (old, new) in changes {
        assert!(text.contains(old), "the file has no `{old}`");
        text = text.replace(old, new);
    }
    text
}

pub struct Gateway {
    pub app: Arc<App>,
    pub redis: Redis,
    pub replicas: [Weir; 2],
    pub url: String,
    http: reqwest::Client,
    _envoy: Process,
}

impl Gateway {
    /// The file is run as it is, but for its addresses and the path of its keys.
    pub async fn start(file: &str, policy: &str) -> Self {
        Self::start_changed(file, policy, &[]).await
    }

    pub async fn start_changed(file: &str, policy: &str, changes: &[(&str, String)]) -> Self {
        let app = App::start().await;
        let redis = Redis::start();
        let port = free_port();
        let replicas =
            [(); 2].map(|()| Weir::start(policy, &["--redis", &redis.url(), "--workers=1"]));
        for replica in &replicas {
            within(5, "the replicas see each other", async || {
                Client::of(replica).metric("weir_replicas").await == 2.0
            })
            .await;
        }
        let envoy = Process::start(|folder| {
            let keys = json!({ "keys": [{ "kty": "oct", "alg": "HS256", "k": URL_SAFE_NO_PAD.encode(SIGNING_KEY) }] });
            let keys = write(folder, "jwks.json", &keys.to_string());
            let addresses = [
                (
                    "0.0.0.0, port_value: 10000 ",
                    format!("127.0.0.1, port_value: {port} "),
                ),
                (
                    "port_value: 8081 ",
                    format!("port_value: {} ", replicas[0].grpc),
                ),
                (
                    "port_value: 8082 ",
                    format!("port_value: {} ", replicas[1].grpc),
                ),
                ("port_value: 8000 ", format!("port_value: {} ", app.port)),
            ];
            let config = replaced(replaced(project_file(file), changes), &addresses)
                .replace("/etc/envoy/jwks.json", keys.to_str().unwrap());
            let mut command = program("envoy");
            command
                .args(["--disable-hot-restart", "--concurrency", "1", "-c"])
                .arg(write(folder, "envoy.yaml", &config));
            command
        });
        let envoy = envoy.listening(port);
        within(30, "Envoy is ready", async || {
            envoy.output().contains("starting workers")
        })
        .await;
        Self {
            app,
            redis,
            replicas,
            url: format!("http://127.0.0.1:{port}"),
            http: http_client(),
            _envoy: envoy,
        }
    }

    /// `line` is a method and a path. A tenant gets a valid token.
    pub fn request(&self, line: &str, tenant: Option<&str>) -> reqwest::RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let request = self
            .http
            .request(method.parse().unwrap(), format!("{}{path}", self.url));
        match tenant {
            Some(tenant) => request.bearer_auth(token(tenant, SIGNING_KEY)),
            None => request,
        }
    }

    pub async fn send(&self, line: &str, tenant: Option<&str>) -> Answer {
        Answer::to(self.request(line, tenant)).await
    }

    pub async fn metric(&self, query: &str) -> f64 {
        Client::of(&self.replicas[0]).metric(query).await
            + Client::of(&self.replicas[1]).metric(query).await
    }

    /// Envoy finishes a call after it has answered the client.
    pub async fn until_finished(&self, calls: usize) {
        within(5, "finishes arrive", async || {
            self.metric("weir_finishes_total result=finished").await >= calls as f64
        })
        .await;
    }
}

pub fn token(tenant: &str, key: &[u8]) -> String {
    let parts = [
        json!({ "alg": "HS256" }),
        json!({ "iss": "https://auth.example.com", "tenant": tenant }),
    ];
    let signed = parts
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = Hmac::<sha2::Sha256>::new_from_slice(key)
        .unwrap()
        .chain_update(&signed)
        .finalize();
    format!(
        "{signed}.{}",
        URL_SAFE_NO_PAD.encode(signature.into_bytes())
    )
}
