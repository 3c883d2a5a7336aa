//! gRPC's standard services, health and reflection. tonic serves them, and this file carries its
//! frames to and from the HTTP/2 stream.

use std::error::Error;
use std::future::poll_fn;
use std::io;

use bytes::Bytes;
use futures_util::stream;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tower::ServiceExt;

use crate::proto::envoy::service::ratelimit::v3::rate_limit_service_server;
use crate::proto::weir::v1::limiter_server;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
/// The names under which health can be asked for. `ratelimit` is envoyproxy/ratelimit's.
const HEALTH_NAMES: [&str; 4] = [
    "",
    "ratelimit",
    rate_limit_service_server::SERVICE_NAME,
    limiter_server::SERVICE_NAME,
];

type RelayError = Box<dyn Error + Send + Sync>;

pub(super) struct StandardServices(Routes);

impl StandardServices {
    pub fn new(health: HealthReporter) -> io::Result<Self> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let health = HealthServer::new(HealthService::from_health_reporter(health));
        let routes = Routes::new(health)
            .add_service(reflection().build_v1().map_err(io::Error::other)?)
            .add_service(reflection().build_v1alpha().map_err(io::Error::other)?);
        Ok(Self(routes.prepare()))
    }

    pub async fn answer(&self, request: http::Request<RecvStream>, reply: SendResponse<Bytes>) {
        if let Err(error) = relay(self.0.clone(), request, reply).await {
            tracing::debug!(%error, "a call for health or reflection ended early");
        }
    }
}

async fn relay(
    routes: Routes,
    request: http::Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
) -> Result<(), RelayError> {
    let request = request.map(|body| StreamBody::new(stream::try_unfold(body, next_frame)));
    let (head, mut body) = routes.oneshot(request).await?.into_parts();
    let is_empty = http_body::Body::is_end_stream(&body);
    let mut stream = reply.send_response(http::Response::from_parts(head, ()), is_empty)?;
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame.transpose()?,
            _caller_left = poll_fn(|task| stream.poll_reset(task)) => None,
        };
        let Some(frame) = frame else {
            return Ok(());
        };
        match frame.into_data() {
            Ok(data) => send_when_ready(&mut stream, data).await?,
            Err(last_frame) => {
                let trailers = last_frame.into_trailers().unwrap_or_default();
                return Ok(stream.send_trailers(trailers)?);
            }
        }
    }
}

async fn next_frame(mut body: RecvStream) -> Result<Option<(Frame<Bytes>, RecvStream)>, h2::Error> {
    let Some(data) = body.data().await.transpose()? else {
        return Ok(None);
    };
    body.flow_control().release_capacity(data.len())?;
    Ok(Some((Frame::data(data), body)))
}

/// Waits until the caller has room, so that answers do not pile up for one who does not read.
async fn send_when_ready(stream: &mut SendStream<Bytes>, data: Bytes) -> Result<(), RelayError> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        let Some(capacity) = poll_fn(|task| stream.poll_capacity(task)).await else {
            return Err("the caller left".into());
        };
        capacity?;
    }
    Ok(stream.send_data(data, false)?)
}

pub(crate) async fn set_health(reporter: &HealthReporter, ready: bool) {
    let status = if ready {
        ServingStatus::Serving
    } else {
        ServingStatus::NotServing
    };
    for name in HEALTH_NAMES {
        reporter.set_service_status(name, status).await;
    }
}
