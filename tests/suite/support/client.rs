//! Calls a replica as its users do. Attributes are written `key=value key=value`.

use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tonic::transport::{Channel, Endpoint};
use weir::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use weir::proto::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use weir::proto::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use weir::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};

use super::process::Weir;

#[derive(Clone)]
pub struct Client {
    pub http: reqwest::Client,
    pub channel: Channel,
    pub http_url: String,
    pub admin_url: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null unless the text is JSON.
    pub body: Value,
}

pub fn http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

pub fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_whitespace()
        .map(|pair| pair.split_once('=').unwrap())
}

pub fn attributes(text: &str) -> Value {
    pairs(text).collect()
}

pub fn descriptor(text: &str) -> RateLimitDescriptor {
    let entries = pairs(text).map(|(key, value)| Entry {
        key: key.to_owned().into(),
        value: value.to_owned().into(),
    });
    RateLimitDescriptor {
        entries: entries.collect(),
        ..RateLimitDescriptor::default()
    }
}

pub fn envoy_call(descriptors: impl Into<Vec<RateLimitDescriptor>>) -> RateLimitRequest {
    RateLimitRequest {
        domain: "api".into(),
        descriptors: descriptors.into(),
        hits_addend: 0,
    }
}

impl Client {
    pub fn new(grpc: u16, http: u16, admin: u16) -> Self {
        let url = |port| format!("http://127.0.0.1:{port}");
        let channel = Endpoint::from_shared(url(grpc)).unwrap().connect_lazy();
        Self {
            http: http_client(),
            channel,
            http_url: url(http),
            admin_url: url(admin),
        }
    }

    pub fn of(weir: &Weir) -> Self {
        Self::new(weir.grpc, weir.http, weir.admin)
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::to(self.http.get(format!("{}{path}", self.http_url))).await
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Answer {
        Answer::to(
            self.http
                .post(format!("{}{path}", self.http_url))
                .body(body.to_string()),
        )
        .await
    }

    pub async fn check(&self, call: &str) -> Answer {
        self.post(
            "/v1/check",
            json!({ "domain": "api", "attributes": attributes(call) }),
        )
        .await
    }

    pub async fn should_rate_limit(
        &self,
        call: impl tonic::IntoRequest<RateLimitRequest>,
    ) -> RateLimitResponse {
        RateLimitServiceClient::new(self.channel.clone())
            .should_rate_limit(call)
            .await
            .unwrap()
            .into_inner()
    }

    /// `line` is a method and a path below the domain's.
    pub async fn admin(&self, line: &str, body: Value) -> Answer {
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("{}/v1/domains/api/{path}", self.admin_url);
        Answer::to(self.http.request(method.parse().unwrap(), url).json(&body)).await
    }

    pub async fn metrics(&self) -> String {
        Answer::to(self.http.get(format!("{}/metrics", self.admin_url)))
            .await
            .text
    }

    /// The sum of the series with these labels, written `name label=value …`.
    pub async fn metric(&self, query: &str) -> f64 {
        let (name, labels) = query.split_once(' ').unwrap_or((query, ""));
        let labels: Vec<String> = pairs(labels)
            .map(|(label, value)| format!("{label}=\"{value}\""))
            .collect();
        let metrics = self.metrics().await;
        let series = metrics
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name));
        let chosen = series.filter(|line| {
            labels
                .iter()
                .all(|label| line.split(['{', ',', '}']).any(|part| part == label))
        });
        chosen
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }
}

impl Answer {
    pub async fn to(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let text = response.text().await.unwrap();
        Self {
            status,
            headers,
            body: serde_json::from_str(&text).unwrap_or_default(),
            text,
        }
    }

    pub fn passed(&self) -> bool {
        assert!([200, 429, 503].contains(&self.status), "{self:?}");
        self.status == 200
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn limit(&self, name: &str) -> &Value {
        let mut limits = self.body["limits"].as_array().into_iter().flatten();
        limits
            .find(|limit| limit["name"] == name)
            .unwrap_or_else(|| panic!("no limit {name} in {self:?}"))
    }

    pub fn left(&self, name: &str) -> u64 {
        self.limit(name)["remaining"].as_u64().unwrap()
    }

    pub fn retry_after(&self) -> Option<u64> {
        self.header("retry-after")
            .map(|seconds| seconds.parse().unwrap())
    }

    /// The status, the reason and the limit that is named.
    pub fn refusal(&self) -> (u16, &str, &str) {
        (
            self.status,
            self.body["reason"].as_str().unwrap_or(""),
            self.body["limit"].as_str().unwrap_or(""),
        )
    }

    pub fn ticket(&self) -> &str {
        self.body["ticket"]
            .as_str()
            .unwrap_or_else(|| panic!("no ticket in {self:?}"))
    }
}
