//! Sends each stream that arrives on the gRPC port to its method.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::RecvStream;
use h2::server::SendResponse;
use tonic::Status;
use tonic_health::server::HealthReporter;

use super::standard::StandardServices;
use super::unary::Exchange;
use crate::api::live::{Deciders, Live};
use crate::api::size::too_large;
use crate::api::{apps, envoy};
use crate::engine::Intent;
use crate::limiter::Limiter;
use crate::proto::envoy::service::ratelimit::v3::RateLimitResponse;
use crate::proto::weir::v1::CheckResponse;
use crate::telemetry::traced;

const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

pub(crate) struct GrpcPort {
    live: Live,
    standard: StandardServices,
}

impl GrpcPort {
    pub fn new(live: Live, health: HealthReporter) -> io::Result<Self> {
        Ok(Self {
            live,
            standard: StandardServices::new(health)?,
        })
    }

    pub fn answer(
        &self,
        request: http::Request<RecvStream>,
        reply: SendResponse<Bytes>,
    ) -> impl Future<Output = ()> {
        traced(request, move |request| {
            if request.uri().path() == SHOULD_RATE_LIMIT {
                Exchange::new(request, reply, self.live.deciders())
                    .answer(envoy::should_rate_limit, refuse_oversized_for_envoy)
                    .left_future()
            } else {
                // A future is as large as its largest branch. Boxing this one keeps Envoy's small.
                self.answer_other(request, reply).boxed().right_future()
            }
        })
    }

    async fn answer_other(&self, request: http::Request<RecvStream>, reply: SendResponse<Bytes>) {
        let uri = request.uri().clone();
        let Some(method) = uri.path().strip_prefix("/weir.v1.Limiter/") else {
            return self.standard.answer(request, reply).await;
        };
        let exchange = Exchange::new(request, reply, self.live.limiter());
        let amend = |intent| {
            async move |limiter: &Arc<Limiter>, message: &_, deadline| {
                apps::amend(limiter, message, intent, deadline).await
            }
        };
        match method {
            "Check" => exchange.answer(apps::check, refuse_oversized).await,
            "Finish" => exchange.answer(apps::finish, fail_oversized).await,
            "Renew" => exchange.answer(apps::renew, fail_oversized).await,
            "Charge" => exchange.answer(amend(Intent::Charge), fail_oversized).await,
            "Refund" => exchange.answer(amend(Intent::Refund), fail_oversized).await,
            "ReportUtilisation" => {
                exchange
                    .answer(apps::report_utilisation, fail_oversized)
                    .await
            }
            _ => exchange.fail(Status::unimplemented("weir.v1.Limiter has no such method")),
        }
    }
}

/// A check that is too large gets a refusal and not an error. Callers commonly let a request pass
/// on an error, so an end client could dodge its limits by being large.
fn refuse_oversized(limiter: &Arc<Limiter>) -> Result<CheckResponse, Status> {
    Ok(apps::check_response(limiter.refuse(too_large())))
}

fn refuse_oversized_for_envoy(deciders: &Arc<Deciders>) -> Result<RateLimitResponse, Status> {
    Ok(envoy::response(deciders.limiter.refuse(too_large()), 0))
}

fn fail_oversized<T>(_: &Arc<Limiter>) -> Result<T, Status> {
    Err(Status::out_of_range(too_large().0))
}
