//! A client of unary gRPC on bare HTTP/2 frames. A full client would cost as much as the server
//! that it measures, and take its share of the cores.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use foldhash::HashMap;

// The types of frame.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;

// Their flags.
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const RECEIVE_WINDOW: u32 = 1 << 30;
const FRAME_HEADER_BYTES: usize = 9;
/// A gRPC message follows a byte that says whether it is compressed, and its length.
const MESSAGE_PREFIX_BYTES: usize = 5;

/// The headers that the first call sends in full. The bytes before each value are HPACK for its name,
/// and tell the server to keep the header in its table.
const FIELDS: [(&[u8], &str); 4] = [
    (
        b"\x44",
        "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
    ),
    (b"\x41", "weir"),
    (b"\x5f", "application/grpc"),
    (b"\x40\x02te", "trailers"),
];
/// POST and http, from the static table.
const METHOD_AND_SCHEME: [u8; 2] = [0x83, 0x86];
/// Later calls send [`FIELDS`] as their indexes in that table.
const INDEXED_FIELDS: [u8; 4] = [0x80 | 65, 0x80 | 64, 0x80 | 63, 0x80 | 62];

/// `T` is whatever the caller wants back with each reply.
pub struct Connection<T> {
    pub socket: TcpStream,
    open: HashMap<u32, (T, Bytes)>,
    next_stream: u32,
    outgoing: Vec<u8>,
    incoming: BytesMut,
    scratch: Vec<u8>,
    send_window: i64,
    unacknowledged: u32,
}

impl<T> Connection<T> {
    pub fn open(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut connection = Self {
            socket,
            open: HashMap::default(),
            next_stream: 1,
            outgoing: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            incoming: BytesMut::new(),
            scratch: vec![0; 1 << 16],
            send_window: 65_535,
            unacknowledged: 0,
        };
        connection.frame(SETTINGS, 0, 0, &[]);
        connection.frame(WINDOW_UPDATE, 0, 0, &[&RECEIVE_WINDOW.to_be_bytes()]);
        connection
    }

    pub fn in_flight(&self) -> usize {
        self.open.len()
    }

    pub fn has_window(&self) -> bool {
        self.send_window > 16_384
    }

    fn frame(&mut self, kind: u8, flags: u8, stream: u32, parts: &[&[u8]]) {
        self.outgoing
            .put_uint(parts.iter().map(|part| part.len() as u64).sum(), 3);
        self.outgoing.put_slice(&[kind, flags]);
        self.outgoing.put_u32(stream);
        for part in parts {
            self.outgoing.put_slice(part);
        }
    }

    pub fn send(&mut self, message: &[u8], note: T) {
        let stream = self.next_stream;
        if stream == 1 {
            let fields =
                FIELDS.map(|(name, value)| [name, &[value.len() as u8], value.as_bytes()].concat());
            self.frame(
                HEADERS,
                END_HEADERS,
                stream,
                &[&METHOD_AND_SCHEME, &fields.concat()],
            );
        } else {
            self.frame(
                HEADERS,
                END_HEADERS,
                stream,
                &[&METHOD_AND_SCHEME, &INDEXED_FIELDS],
            );
        }
        self.frame(
            DATA,
            END_STREAM,
            stream,
            &[&[0], &(message.len() as u32).to_be_bytes(), message],
        );
        self.send_window -= (MESSAGE_PREFIX_BYTES + message.len()) as i64;
        self.next_stream += 2;
        self.open.insert(stream, (note, Bytes::new()));
    }

    pub fn flush(&mut self) {
        self.socket.write_all(&self.outgoing).unwrap();
        self.outgoing.clear();
    }

    /// Reads once, and hands over the calls that have ended. A failed call has an empty message.
    pub fn receive(&mut self, mut ended: impl FnMut(T, Bytes)) {
        let length = self.socket.read(&mut self.scratch).unwrap();
        assert!(length > 0, "the server hung up");
        self.incoming.put_slice(&self.scratch[..length]);
        while self.incoming.len() >= FRAME_HEADER_BYTES {
            let length = (&self.incoming[..]).get_uint(3) as usize;
            if self.incoming.len() < FRAME_HEADER_BYTES + length {
                break;
            }
            let mut payload = self.incoming.split_to(FRAME_HEADER_BYTES + length).freeze();
            let _length = payload.get_uint(3);
            let kind = payload.get_u8();
            let flags = payload.get_u8();
            let stream = payload.get_u32();
            match (kind, self.open.get_mut(&stream)) {
                (DATA, Some((_, body))) => {
                    self.unacknowledged += length as u32;
                    *body = if body.is_empty() {
                        payload
                    } else {
                        [&body[..], &payload].concat().into()
                    };
                }
                (SETTINGS, _) if flags & ACK == 0 => self.frame(SETTINGS, ACK, 0, &[]),
                (PING, _) if flags & ACK == 0 => self.frame(PING, ACK, 0, &[&payload]),
                (WINDOW_UPDATE, _) if stream == 0 => {
                    self.send_window += i64::from(payload.get_u32())
                }
                _ => {}
            }
            let is_last =
                kind == RESET || (matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0);
            if is_last && let Some((note, body)) = self.open.remove(&stream) {
                ended(note, body.slice(body.len().min(MESSAGE_PREFIX_BYTES)..));
            }
        }
        if self.unacknowledged > RECEIVE_WINDOW / 2 {
            let more = std::mem::take(&mut self.unacknowledged);
            self.frame(WINDOW_UPDATE, 0, 0, &[&more.to_be_bytes()]);
        }
    }
}
