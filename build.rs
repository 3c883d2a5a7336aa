//! Compiles proto/ without protoc.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use prost_types::DescriptorProto;
use prost_types::field_descriptor_proto::Type;

const FILES: [&str; 4] = [
    "envoy/service/discovery/v3/ads.proto",
    "ratelimit/config/ratelimit/v3/config.proto",
    "envoy/service/ratelimit/v3/rls.proto",
    "weir/v1/weir.proto",
];

/// Messages whose strings weir handles as bytes, which are the same on the wire. An end client can
/// put any bytes into an entry, and a call that fails to decode would pass Envoy unlimited. The
/// others are sliced from shared buffers instead of copied.
const RAW: [&str; 7] = [
    "RateLimitRequest",
    "Entry",
    "RateLimit",
    "HeaderValue",
    "CheckRequest",
    "Attribute",
    "Header",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let mut files = protox::compile(FILES, ["proto"])?;
    // Reflection keeps the strings, so that grpcurl takes plain text.
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"),
        files.encode_to_vec(),
    )?;

    files
        .file
        .iter_mut()
        .flat_map(|file| &mut file.message_type)
        .for_each(make_raw);
    tonic_prost_build::configure()
        .bytes(".")
        .build_transport(false)
        .use_arc_self(true)
        .include_file("proto.rs")
        .compile_fds(files)?;
    Ok(())
}

fn make_raw(message: &mut DescriptorProto) {
    if RAW.contains(&message.name()) {
        let strings = message
            .field
            .iter_mut()
            .filter(|field| field.r#type() == Type::String);
        strings.for_each(|field| field.set_type(Type::Bytes));
    }
    message.nested_type.iter_mut().for_each(make_raw);
}
