//! The gRPC port: Envoy's service, the one for apps, health and reflection.

mod others;
mod unary;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::RecvStream;
use h2::server::SendResponse;
use tonic::Status;
use tonic_health::server::HealthReporter;

pub use others::set_health;

use super::{Live, apps, envoy, too_large};
use crate::engine::Intent;
use crate::limiter::Limiter;
use crate::telemetry::traced;
use others::Others;
use unary::Call;

const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

pub struct GrpcPort {
    live: Live,
    others: Others,
}

impl GrpcPort {
    pub fn new(live: Live, health: HealthReporter) -> io::Result<Self> {
        Ok(Self {
            live,
            others: Others::new(health)?,
        })
    }

    pub fn answer(
        &self,
        request: http::Request<RecvStream>,
        reply: SendResponse<Bytes>,
    ) -> impl Future<Output = ()> {
        traced(request, move |request| {
            if request.uri().path() == SHOULD_RATE_LIMIT {
                let call = Call::new(request, reply, self.live.deciders());
                call.answer(envoy::should_rate_limit, |deciders| {
                    Ok(envoy::response(deciders.limiter.refuse(too_large()), 0))
                })
                .left_future()
            } else {
                // On the heap, or each of Envoy's calls would need the room of the largest of these.
                self.answer_other(request, reply).boxed().right_future()
            }
        })
    }

    async fn answer_other(&self, request: http::Request<RecvStream>, reply: SendResponse<Bytes>) {
        let uri = request.uri().clone();
        let Some(method) = uri.path().strip_prefix("/weir.v1.Limiter/") else {
            return self.others.answer(request, reply).await;
        };
        let call = Call::new(request, reply, self.live.limiter());
        let amend = |intent| {
            async move |limiter: &Arc<Limiter>, call: &_, deadline| {
                apps::amend(limiter, call, intent, deadline).await
            }
        };
        match method {
            "Check" => {
                call.answer(apps::check, |limiter| {
                    Ok(apps::response(limiter.refuse(too_large())))
                })
                .await
            }
            "Finish" => call.answer(apps::finish, out_of_range).await,
            "Renew" => call.answer(apps::renew, out_of_range).await,
            "Charge" => call.answer(amend(Intent::Charge), out_of_range).await,
            "Refund" => call.answer(amend(Intent::Refund), out_of_range).await,
            "ReportUtilisation" => call.answer(apps::report_utilisation, out_of_range).await,
            _ => call.fail(Status::unimplemented("weir.v1.Limiter has no such method")),
        }
    }
}

fn out_of_range<T>(_: &Arc<Limiter>) -> Result<T, Status> {
    Err(Status::out_of_range(too_large().0))
}
