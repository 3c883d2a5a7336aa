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
    for (package, code) in builder.generate(&[".envoy"], |_| Ok(Vec::new()))? {
        let path = out_dir.join(format!("{package}.rs"));
        let types = fs::read_to_string(&path)?;
        fs::write(path, types + &allow_null(&String::from_utf8_lossy(&code)))?;
    }
    Ok(())
}

/// In proto3's JSON any field may be null, which means the same as leaving it out, but pbjson refuses
/// most nulls. It reads a field as `Some(value)`, and this makes it read an `Option` instead. The
/// tests in src/api/http/json.rs fail if a new pbjson writes its code differently.
#[cfg(feature = "server")]
fn allow_null(code: &str) -> String {
    code.replace("Some(map_.next_value()?)", "map_.next_value()?")
        .replace("Some(map_.next_value::<", "map_.next_value::<Option<")
        .replace(">()?.0)", ">>()?.map(|number| number.0)")
        .replace(">()? as i32)", ">>()?.map(|variant| variant as i32)")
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
