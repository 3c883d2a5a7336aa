//! Rules from a management server, with the settings that Envoy Gateway uses.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};
use weir::proto::envoy::service::discovery::v3::aggregated_discovery_service_server::{
    AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
};
use weir::proto::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use weir::proto::ratelimit::config::ratelimit::v3::{
    RateLimitConfig, RateLimitDescriptor, RateLimitPolicy,
};

use super::call;
use crate::support::certificates::Authority;
use crate::support::client::Client;
use crate::support::process::{Ratelimit, Redis, free_port};
use crate::support::within;

const TYPE: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// The server's end of one stream.
struct Session(
    Streaming<DiscoveryRequest>,
    mpsc::UnboundedSender<Result<DiscoveryResponse, Status>>,
);

/// Hands each stream to the test.
struct Manager(mpsc::UnboundedSender<Session>);

#[tonic::async_trait]
impl AggregatedDiscoveryService for Manager {
    type StreamAggregatedResourcesStream =
        UnboundedReceiverStream<Result<DiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        self: Arc<Self>,
        call: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        let (responses, outgoing) = mpsc::unbounded_channel();
        self.0.send(Session(call.into_inner(), responses)).unwrap();
        Ok(Response::new(outgoing.into()))
    }
}

impl Session {
    async fn next(sessions: &mut mpsc::UnboundedReceiver<Self>) -> Self {
        let mut session = tokio::time::timeout(Duration::from_secs(10), sessions.recv())
            .await
            .unwrap()
            .unwrap();
        let first = session.0.message().await.unwrap().unwrap();
        assert_eq!(&*first.type_url, TYPE);
        assert_eq!(&*first.node.unwrap().id, "envoy-ratelimit");
        session
    }

    /// Returns the version that weir then says it has, and its complaint.
    async fn push(
        &mut self,
        version: &str,
        unit: i32,
        requests_per_unit: u32,
    ) -> (String, Option<String>) {
        let rate_limit = Some(RateLimitPolicy {
            unit,
            requests_per_unit,
            ..RateLimitPolicy::default()
        });
        let descriptors = vec![RateLimitDescriptor {
            key: "a".into(),
            rate_limit,
            ..RateLimitDescriptor::default()
        }];
        let config = RateLimitConfig {
            name: "listener".into(),
            domain: "api".into(),
            descriptors,
        };
        let resources = vec![prost_types::Any {
            type_url: TYPE.into(),
            value: config.encode_to_vec(),
        }];
        self.1
            .send(Ok(DiscoveryResponse {
                version_info: version.into(),
                resources,
                type_url: TYPE.into(),
                nonce: format!("n{version}"),
            }))
            .unwrap();
        let answer = self.0.message().await.unwrap().unwrap();
        assert_eq!(answer.response_nonce, format!("n{version}"));
        (
            answer.version_info,
            answer.error_detail.map(|detail| detail.message),
        )
    }
}

#[tokio::test]
async fn rules_are_acknowledged_rejected_and_kept() {
    let redis = Redis::start();
    let authority = Authority::new();
    let port = free_port();
    let [server_certificate, server_key] = authority.issue("envoy-gateway");
    let [certificate, key] = authority.issue("envoy-ratelimit");
    let url = format!("127.0.0.1:{port}");
    let variables = [
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", &url),
        ("CONFIG_GRPC_XDS_NODE_ID", "envoy-ratelimit"),
        ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &certificate),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &key),
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", &authority.certificate),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
    ];
    let server = Ratelimit::start(None, redis.port, &[], &variables);
    let client = Client::of(&server.weir);
    let early = client
        .post("/json", r#"{"domain":"api","descriptors":[{}]}"#)
        .await;
    assert!(
        client.get("/healthcheck").await.status == 200
            && early.text.contains("no rate limit configuration loaded")
    );

    let read = |path: &str| fs::read(path).unwrap();
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(
        read(&server_certificate),
        read(&server_key),
    ));
    let mut manager = tonic::transport::Server::builder()
        .tls_config(tls.client_ca_root(Certificate::from_pem(read(&authority.certificate))))
        .unwrap();
    let (opened, mut sessions) = mpsc::unbounded_channel();
    tokio::spawn(
        manager
            .add_service(AggregatedDiscoveryServiceServer::new(Manager(opened)))
            .serve(url.parse().unwrap()),
    );

    const YEAR: i32 = 6;
    let mut session = Session::next(&mut sessions).await;
    assert_eq!(session.push("1", YEAR, 5).await, ("1".into(), None));
    within(2, "the rules apply", async || {
        client.metric("weir_policy_reloads_total").await == 1.0
    })
    .await;
    assert_eq!(call(&client, "a=1").await, "OK 4");
    let (version, complaint) = session.push("2", 0, 50).await;
    assert!(
        version == "1"
            && complaint
                .unwrap()
                .starts_with("listener: descriptors[0].rate_limit.unit: unknown unit")
    );
    assert_eq!(call(&client, "a=1").await, "OK 3");
    assert_eq!(
        client.metric("ratelimit_service_config_load_error").await,
        1.0
    );

    drop(session);
    let mut session = Session::next(&mut sessions).await;
    assert_eq!(call(&client, "a=1").await, "OK 2");
    assert_eq!(session.push("1", YEAR, 9).await, ("1".into(), None));
    within(2, "the new rules apply", async || {
        call(&client, "a=1 *0").await == "OK 6"
    })
    .await;
}
