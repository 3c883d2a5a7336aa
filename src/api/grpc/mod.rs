//! The gRPC port, which serves Envoy's rate limit service, `weir.v1`, health and reflection.
//!
//! `port` picks the method by a stream's path. The methods that decide take one message and give
//! one, and `unary` frames those straight on HTTP/2. Health and reflection stream, so `standard`
//! hands them to tonic.

mod port;
mod standard;
mod unary;

pub(crate) use port::GrpcPort;
pub(crate) use standard::set_health;
