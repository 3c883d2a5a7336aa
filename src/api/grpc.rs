//! The gRPC port: Envoy's service, the one for apps, health and reflection.

use std::convert::Infallible;
use std::io;

use hyper::body::Incoming;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::service::Routes;
use tonic::{Code, Status};
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tonic_prost::ProstCodec;
use tower::{Service, ServiceExt};

use super::apps::{self, AppEdge};
use super::envoy::{self, EnvoyEdge};
use super::{Live, MAX_CALL_BYTES};
use crate::engine::Invalid;
use crate::proto::envoy::service::ratelimit::v3::rate_limit_service_server::{
    self, RateLimitServiceServer,
};
use crate::proto::weir::v1::limiter_server::{self, LimiterServer};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
const CHECK: &str = "/weir.v1.Limiter/Check";

/// The names under which health can be asked for. `ratelimit` is envoyproxy/ratelimit's.
const HEALTH_NAMES: [&str; 4] =
    ["", "ratelimit", rate_limit_service_server::SERVICE_NAME, limiter_server::SERVICE_NAME];

#[derive(Clone)]
pub struct GrpcPort {
    live: Live,
    envoy: RateLimitServiceServer<EnvoyEdge>,
    apps: LimiterServer<AppEdge>,
    others: Routes,
}

impl GrpcPort {
    pub fn new(live: Live, health: HealthReporter) -> io::Result<Self> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let others = Routes::new(HealthServer::new(HealthService::from_health_reporter(health)))
            .add_service(reflection().build_v1().map_err(io::Error::other)?)
            .add_service(reflection().build_v1alpha().map_err(io::Error::other)?);
        Ok(Self {
            envoy: RateLimitServiceServer::new(EnvoyEdge(live.clone()))
                .max_decoding_message_size(MAX_CALL_BYTES),
            apps: LimiterServer::new(AppEdge(live.clone()))
                .max_decoding_message_size(MAX_CALL_BYTES),
            others: others.prepare(),
            live,
        })
    }

    /// Decisions bypass the router, which costs a tenth of one.
    pub fn call(
        &self,
        call: http::Request<Incoming>,
    ) -> impl Future<Output = Result<http::Response<Body>, Infallible>> + use<> {
        let path = call.uri().path();
        let (from_envoy, is_check) = (path == SHOULD_RATE_LIMIT, path == CHECK);
        let live = (from_envoy || is_check).then(|| self.live.clone());
        let answer = if from_envoy {
            self.envoy.clone().call(call)
        } else if path.starts_with("/weir.v1.Limiter/") {
            self.apps.clone().call(call)
        } else {
            Box::pin(self.others.clone().oneshot(call))
        };
        async move {
            let response = answer.await?;
            let too_large = response
                .extensions()
                .get::<Status>()
                .is_some_and(|status| status.code() == Code::OutOfRange);
            let Some(live) = live.filter(|_| too_large) else { return Ok(response) };
            let cause = Invalid(format!("a call has at most {MAX_CALL_BYTES} bytes"));
            let limiter = live.load_full();
            Ok(if from_envoy {
                Box::pin(reply_with(envoy::response(limiter.refuse(cause), 0))).await
            } else {
                Box::pin(reply_with(apps::response(limiter.refuse(cause)))).await
            })
        }
    }
}

/// Has tonic frame a message, as its answer to an empty call.
async fn reply_with<M: prost::Message + Clone + 'static>(message: M) -> http::Response<Body> {
    const EMPTY_MESSAGE: &str = "\0\0\0\0\0";
    let service = tower::service_fn(move |_: tonic::Request<()>| {
        std::future::ready(Ok(tonic::Response::new(message.clone())))
    });
    Grpc::new(ProstCodec::new()).unary(service, http::Request::new(EMPTY_MESSAGE.to_owned())).await
}

pub async fn set_health(reporter: &HealthReporter, ready: bool) {
    let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    for name in HEALTH_NAMES {
        reporter.set_service_status(name, status).await;
    }
}
