//! Reads one message from a bare HTTP/2 stream and answers with one. A general gRPC server would
//! spend more time on this than the decision takes.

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

use crate::api::size::MAX_CALL_BYTES;
use crate::api::timing::deadline;
use crate::limiter::Deadline;

/// gRPC starts each message with one byte that says whether it is compressed, and four of length.
const PREFIX_BYTES: usize = 5;
const UNCOMPRESSED: u8 = 0;
const COMPRESSED: u8 = 1;
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// A request that has not been read yet, and the way back for its answer.
pub(super) struct Exchange<D> {
    body: RecvStream,
    reply: SendResponse<Bytes>,
    /// What the method needs in order to decide.
    decider: D,
    deadline: Deadline,
}

enum Received<M> {
    Message(M),
    TooLarge,
}

impl<D> Exchange<D> {
    pub fn new(request: http::Request<RecvStream>, reply: SendResponse<Bytes>, decider: D) -> Self {
        let timeout = request.headers().get(TIMEOUT).and_then(parse_timeout);
        Self {
            body: request.into_body(),
            reply,
            decider,
            deadline: timeout.and_then(deadline),
        }
    }

    /// Answers with `method`, or with `oversized` if the message is too large to read. If the caller
    /// leaves meanwhile, `method` is dropped where it stands.
    pub async fn answer<In: Message + Default, Out: Message>(
        mut self,
        method: impl AsyncFnOnce(&D, &In, Deadline) -> Result<Out, Status>,
        oversized: impl FnOnce(&D) -> Result<Out, Status>,
    ) {
        let answer = match receive(&mut self.body).await {
            Ok(Received::Message(message)) => {
                let mut work = pin!(method(&self.decider, &message, self.deadline));
                let unless_caller_leaves = poll_fn(|task| match work.as_mut().poll(task) {
                    Poll::Ready(answer) => Poll::Ready(Some(answer)),
                    Poll::Pending => self.reply.poll_reset(task).map(|_| None),
                });
                let Some(answer) = unless_caller_leaves.await else {
                    return;
                };
                answer
            }
            Ok(Received::TooLarge) => oversized(&self.decider),
            Err(status) => Err(status),
        };
        match answer {
            Ok(message) => {
                // Sending fails only if the caller has left, and then nobody needs the answer.
                let _ = send(&mut self.reply, &message);
            }
            Err(status) => self.fail(status),
        }
    }

    pub fn fail(mut self, status: Status) {
        let _ = self.reply.send_response(status.into_http(), true);
    }
}

/// Reads a `grpc-timeout` header, which is digits and then a letter for their unit.
fn parse_timeout(header: &HeaderValue) -> Option<Duration> {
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

async fn receive<In: Message + Default>(body: &mut RecvStream) -> Result<Received<In>, Status> {
    let cancelled = |error: h2::Error| Status::cancelled(error.to_string());
    // Nearly every message comes in one piece, which is then decoded without a copy.
    let mut first_piece = Bytes::new();
    let mut later_pieces = Vec::new();
    while let Some(piece) = body.data().await.transpose().map_err(cancelled)? {
        body.flow_control()
            .release_capacity(piece.len())
            .map_err(cancelled)?;
        if first_piece.is_empty() {
            first_piece = piece;
        } else {
            later_pieces.put(piece);
        }
        if first_piece.len() + later_pieces.len() > PREFIX_BYTES + MAX_CALL_BYTES {
            return Ok(Received::TooLarge);
        }
    }
    let framed = if later_pieces.is_empty() {
        first_piece
    } else {
        [&first_piece[..], &later_pieces].concat().into()
    };
    decode(framed).map(Received::Message)
}

fn decode<In: Message + Default>(mut framed: Bytes) -> Result<In, Status> {
    let compression = framed.try_get_u8();
    let length = framed.try_get_u32();
    match (compression, length) {
        (Ok(UNCOMPRESSED), Ok(length)) if length as usize == framed.len() => {
            In::decode(framed).map_err(|error| Status::internal(error.to_string()))
        }
        (Ok(COMPRESSED), _) => Err(Status::unimplemented("weir takes no compressed messages")),
        _ => Err(Status::internal("the call is not one whole message")),
    }
}

fn send(reply: &mut SendResponse<Bytes>, message: &impl Message) -> Result<(), h2::Error> {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(PREFIX_BYTES + length);
    framed.put_u8(UNCOMPRESSED);
    framed.put_u32(length as u32);
    message.encode_raw(&mut framed);

    let content_type = const { HeaderValue::from_static("application/grpc") };
    let mut head = http::Response::new(());
    *head.headers_mut() = HeaderMap::with_capacity(1);
    head.headers_mut().insert(CONTENT_TYPE, content_type);
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(Status::GRPC_STATUS, const { HeaderValue::from_static("0") });

    let mut stream = reply.send_response(head, false)?;
    stream.send_data(framed.into(), false)?;
    stream.send_trailers(trailers)
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    #[test]
    fn a_timeout_is_digits_and_a_unit() {
        let parse = |text| parse_timeout(&HeaderValue::from_static(text));
        assert_eq!(parse("20m"), Some(Duration::from_millis(20)));
        assert_eq!(parse("2M"), Some(Duration::from_secs(120)));
        for malformed in ["", "m", "20", "20s", "-1S", "99999999999H"] {
            assert_eq!(parse(malformed), None, "{malformed}");
        }
    }

    #[test]
    fn only_one_whole_uncompressed_message_is_decoded() {
        let decode =
            |framed| decode::<u32>(Bytes::from_static(framed)).map_err(|error| error.code());
        assert_eq!(decode(&[0, 0, 0, 0, 2, 8, 7]), Ok(7));
        assert_eq!(decode(&[1, 0, 0, 0, 2, 8, 7]), Err(Code::Unimplemented));
        assert_eq!(decode(&[0, 0, 0, 0, 3, 8, 7]), Err(Code::Internal));
        assert_eq!(decode(&[]), Err(Code::Internal));
    }
}
