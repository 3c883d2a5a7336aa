//! Generates the Rust types for proto/, and the JSON form of Envoy's messages. It needs no protoc.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use prost::Message;
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};

const CLIENT_FILES: &[&str] = &["weir/v1/weir.proto"];
const SERVER_FILES: &[&str] = &[
    "envoy/service/discovery/v3/ads.proto",
    "ratelimit/config/ratelimit/v3/config.proto",
    "envoy/service/ratelimit/v3/rls.proto",
    "weir/v1/weir.proto",
];

/// The messages whose strings become bytes in Rust. On the wire the two are the same.
///
/// An end client can put any bytes into an entry, and if the call then failed to decode, Envoy would
/// let it pass. Bytes can also be sliced from a shared buffer, where a string would be copied.
const STRINGS_AS_BYTES: [&str; 7] = [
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
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let sources = if cfg!(feature = "server") {
        SERVER_FILES
    } else {
        CLIENT_FILES
    };
    let files = protox::compile(sources, ["proto"])?;
    // Reflection describes the files as they are written, so that grpcurl takes plain text.
    fs::write(out_dir.join("descriptors.bin"), files.encode_to_vec())?;
    generate_types(files.clone(), &out_dir)?;
    #[cfg(feature = "server")]
    generate_json(files, &out_dir)?;
    Ok(())
}

fn generate_types(mut files: FileDescriptorSet, out_dir: &Path) -> std::io::Result<()> {
    for file in &mut files.file {
        edit_messages(&mut file.message_type, strings_to_bytes);
    }
    tonic_prost_build::configure()
        .bytes(".")
        // Unlike prost's own, these have a JSON form.
        .extern_path(".google.protobuf.Struct", "::pbjson_types::Struct")
        .extern_path(".google.protobuf.Duration", "::pbjson_types::Duration")
        .build_transport(false)
        .use_arc_self(true)
        .out_dir(out_dir)
        .include_file("proto.rs")
        .compile_fds(files)
}

/// Appends `Serialize` and `Deserialize` to the generated types of `ShouldRateLimit`.
#[cfg(feature = "server")]
fn generate_json(files: FileDescriptorSet, out_dir: &Path) -> std::io::Result<()> {
    let mut builder = pbjson_build::Builder::new();
    for mut file in files.file {
        edit_messages(&mut file.message_type, wrappers_to_optionals);
        builder.register_file_descriptor(file);
    }
    builder.exclude([".envoy.service.discovery"]);
    builder.generate(&[".envoy"], |package| {
        let types = out_dir.join(format!("{package}.rs"));
        fs::OpenOptions::new().append(true).open(types)
    })?;
    Ok(())
}

fn edit_messages(messages: &mut [DescriptorProto], edit: fn(&mut DescriptorProto)) {
    for message in messages {
        edit(message);
        edit_messages(&mut message.nested_type, edit);
    }
}

fn strings_to_bytes(message: &mut DescriptorProto) {
    if !STRINGS_AS_BYTES.contains(&message.name()) {
        return;
    }
    for field in &mut message.field {
        if field.r#type() == Type::String {
            field.set_type(Type::Bytes);
        }
    }
}

/// prost makes a wrapped number an `Option` of that number. Told the same, pbjson reads it as it does
/// any other number, with or without quotes.
#[cfg(feature = "server")]
fn wrappers_to_optionals(message: &mut DescriptorProto) {
    for field in &mut message.field {
        let number_type = match field.type_name() {
            ".google.protobuf.UInt32Value" => Type::Uint32,
            ".google.protobuf.UInt64Value" => Type::Uint64,
            _ => continue,
        };
        field.set_type(number_type);
        field.type_name = None;
        field.proto3_optional = Some(true);
    }
}
