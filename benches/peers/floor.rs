//! A stock tonic server that lets every call pass: what gRPC alone costs. Like weir, it has a
//! runtime for each core, and they take connections in turn.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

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

pub fn serve(port: u16) {
    let mut workers = Vec::new();
    for _ in 0..thread::available_parallelism().unwrap().get() {
        let (inbox, sockets) = mpsc::unbounded_channel();
        thread::spawn(move || work(sockets));
        workers.push(inbox);
    }
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    for (socket, inbox) in listener.incoming().zip(workers.iter().cycle()) {
        inbox.send(socket.unwrap()).unwrap();
    }
}

#[tokio::main(flavor = "current_thread")]
async fn work(sockets: mpsc::UnboundedReceiver<TcpStream>) {
    let sockets = UnboundedReceiverStream::new(sockets).map(|socket| {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        tokio::net::TcpStream::from_std(socket)
    });
    let server = tonic::transport::Server::builder().add_service(RateLimitServiceServer::new(NoOp));
    server.serve_with_incoming(sockets).await.unwrap();
}
