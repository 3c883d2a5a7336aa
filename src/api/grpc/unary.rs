//! A call of one message each way, on a bare HTTP/2 stream. A general gRPC server would cost more
//! than the decision does.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use prost::Message;
use tonic::Status;

use crate::api::{MAX_CALL_BYTES, deadline};
use crate::limiter::Deadline;

/// Before each message stand a flag for compression and its length.
const PREFIX_BYTES: usize = 5;
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// `D` is what decides the call.
pub struct Call<D> {
    body: RecvStream,
    reply: SendResponse<Bytes>,
    decider: D,
    deadline: Deadline,
}

impl<D> Call<D> {
    pub fn new(request: http::Request<RecvStream>, reply: SendResponse<Bytes>, decider: D) -> Self {
        let deadline = request
            .headers()
            .get(TIMEOUT)
            .and_then(timeout)
            .and_then(deadline);
        Self {
            body: request.into_body(),
            reply,
            decider,
            deadline,
        }
    }

    /// `method` is dropped if the caller leaves. `oversized` answers a message that is too large to read.
    pub async fn answer<In: Message + Default, Out: Message>(
        mut self,
        method: impl AsyncFnOnce(&D, &In, Deadline) -> Result<Out, Status>,
        oversized: impl FnOnce(&D) -> Result<Out, Status>,
    ) {
        let answer = match read(&mut self.body).await {
            Ok(Some(message)) => {
                let mut work = pin!(method(&self.decider, &message, self.deadline));
                let worked = poll_fn(|task| match work.as_mut().poll(task) {
                    Poll::Pending => self.reply.poll_reset(task).map(|_| None),
                    Poll::Ready(answer) => Poll::Ready(Some(answer)),
                });
                let Some(answer) = worked.await else { return };
                answer
            }
            Ok(None) => oversized(&self.decider),
            Err(status) => Err(status),
        };
        match answer {
            // An error means that the caller has left.
            Ok(message) => _ = send(&mut self.reply, &message),
            Err(status) => self.fail(status),
        }
    }

    pub fn fail(mut self, status: Status) {
        let _ = self.reply.send_response(status.into_http(), true);
    }
}

fn timeout(header: &HeaderValue) -> Option<Duration> {
    let (unit, digits) = header.as_bytes().split_last()?;
    let count: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    let unit = match unit {
        b'n' => Duration::from_nanos(1),
        b'u' => Duration::from_micros(1),
        b'm' => Duration::from_millis(1),
        b'S' => Duration::from_secs(1),
        b'M' => Duration::from_secs(60),
        b'H' => Duration::from_secs(3600),
        _ => return None,
    };
    Some(unit * count)
}

/// None if the message is too large.
async fn read<In: Message + Default>(body: &mut RecvStream) -> Result<Option<In>, Status> {
    let broken = |error: h2::Error| Status::cancelled(error.to_string());
    let (mut framed, mut rest) = (Bytes::new(), Vec::new());
    while let Some(piece) = body.data().await.transpose().map_err(broken)? {
        body.flow_control()
            .release_capacity(piece.len())
            .map_err(broken)?;
        if framed.is_empty() {
            framed = piece;
        } else {
            rest.put(piece);
        }
        if framed.len() + rest.len() > PREFIX_BYTES + MAX_CALL_BYTES {
            return Ok(None);
        }
    }
    if !rest.is_empty() {
        framed = [&framed[..], &rest].concat().into();
    }
    match (framed.try_get_u8(), framed.try_get_u32()) {
        (Ok(0), Ok(length)) if length as usize == framed.len() => In::decode(framed)
            .map(Some)
            .map_err(|error| Status::internal(error.to_string())),
        (Ok(1), _) => Err(Status::unimplemented("weir takes no compressed messages")),
        _ => Err(Status::internal("the call is not one whole message")),
    }
}

fn send(reply: &mut SendResponse<Bytes>, message: &impl Message) -> Result<(), h2::Error> {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(PREFIX_BYTES + length);
    framed.put_u8(0);
    framed.put_u32(length as u32);
    message.encode_raw(&mut framed);

    let (mut head, mut trailers) = (http::Response::new(()), HeaderMap::with_capacity(1));
    *head.headers_mut() = HeaderMap::with_capacity(1);
    head.headers_mut().insert(
        CONTENT_TYPE,
        const { HeaderValue::from_static("application/grpc") },
    );
    trailers.insert(Status::GRPC_STATUS, const { HeaderValue::from_static("0") });
    let mut stream = reply.send_response(head, false)?;
    stream.send_data(framed.into(), false)?;
    stream.send_trailers(trailers)
}
