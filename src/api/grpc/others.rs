//! Health and reflection, which stream, and which tonic serves.

use std::error::Error;
use std::future::poll_fn;
use std::io;

use bytes::Bytes;
use futures_util::stream;
use h2::RecvStream;
use h2::server::SendResponse;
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

pub struct Others(Routes);

impl Others {
    pub fn new(health: HealthReporter) -> io::Result<Self> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = Routes::new(HealthServer::new(HealthService::from_health_reporter(
            health,
        )))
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
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let request = request.map(|body| {
        StreamBody::new(stream::try_unfold(body, async |mut body| {
            let Some(piece) = body.data().await.transpose()? else {
                return Ok(None);
            };
            body.flow_control().release_capacity(piece.len())?;
            Ok::<_, h2::Error>(Some((Frame::data(piece), body)))
        }))
    });
    let (head, mut body) = routes.oneshot(request).await?.into_parts();
    let is_empty = http_body::Body::is_end_stream(&body);
    let mut stream = reply.send_response(http::Response::from_parts(head, ()), is_empty)?;
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame.transpose()?,
            _ = poll_fn(|task| stream.poll_reset(task)) => None,
        };
        match frame.map(Frame::into_data) {
            Some(Ok(data)) => {
                // A caller who does not read must not make answers pile up here.
                stream.reserve_capacity(1);
                while stream.capacity() == 0 {
                    poll_fn(|task| stream.poll_capacity(task))
                        .await
                        .ok_or("the caller left")??;
                }
                stream.send_data(data, false)?;
            }
            Some(Err(last)) => {
                return Ok(stream.send_trailers(last.into_trailers().unwrap_or_default())?);
            }
            None => return Ok(()),
        }
    }
}

pub async fn set_health(reporter: &HealthReporter, ready: bool) {
    let status = if ready {
        ServingStatus::Serving
    } else {
        ServingStatus::NotServing
    };
    for name in HEALTH_NAMES {
        reporter.set_service_status(name, status).await;
    }
}
