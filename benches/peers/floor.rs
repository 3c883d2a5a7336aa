//! A stock tonic server that lets every call pass: what gRPC alone costs.

use std::sync::Arc;

use tonic::{Request, Response, Status};
use weir::proto::envoy::service::ratelimit::v3::rate_limit_response::Code;
use weir::proto::envoy::service::ratelimit::v3::rate_limit_service_server::{
    RateLimitService, RateLimitServiceServer,
};
use weir::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};

struct NoOp;

#[tonic::async_trait]
impl RateLimitService for NoOp {
    async fn should_rate_limit(
        self: Arc<Self>,
        _: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        Ok(Response::new(RateLimitResponse {
            overall_code: Code::Ok.into(),
            ..RateLimitResponse::default()
        }))
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn serve(port: u16) {
    let server = tonic::transport::Server::builder().add_service(RateLimitServiceServer::new(NoOp));
    server.serve(([127, 0, 0, 1], port).into()).await.unwrap();
}
