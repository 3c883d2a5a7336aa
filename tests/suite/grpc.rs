//! The gRPC port.

use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::net::TcpStream;
use tonic::Code as GrpcCode;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use weir::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use weir::proto::envoy::service::ratelimit::v3::rate_limit_response::Code;
use weir::proto::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;
use weir::proto::weir::v1::limiter_client::LimiterClient;
use weir::proto::weir::v1::{AmountRequest, Attribute, CheckRequest, FinishRequest, RenewRequest};

use crate::support::client::{descriptor, envoy_call, pairs};
use crate::support::rig::{Rig, StoreKind};

const POLICY: &str = "
limits:
  - { name: guard, window: 1000/h }
  - { name: tenant, per: tenant, window: 10/5min, style: fixed }
  - { name: user, per: [tenant, user], window: 2/h }";

#[tokio::test]
async fn statuses_match_descriptors_one_to_one() {
    let rig = Rig::in_memory(POLICY).await;
    let call = |user: &str| {
        envoy_call([
            descriptor("colour=red"),
            descriptor("tenant=a"),
            descriptor(""),
            descriptor(user),
        ])
    };
    let first = rig.next().should_rate_limit(call("user=")).await;
    let limit = first.statuses[1].current_limit.clone().unwrap();
    assert_eq!(
        (
            &*limit.name,
            limit.requests_per_unit,
            limit.unit(),
            limit.unit_multiplier
        ),
        (&b"tenant"[..], 10, Unit::Minute, Some(5))
    );
    assert_eq!(
        (
            first.statuses[1].limit_remaining,
            first.statuses[1].duration_until_reset.unwrap().seconds
        ),
        (9, 300)
    );
    assert!(
        first.raw_body.is_empty()
            && first
                .response_headers_to_add
                .iter()
                .all(|header| header.key != "content-type")
    );

    rig.passes(2, "tenant=a user=u").await;
    let refused = rig.next().should_rate_limit(call("user=u")).await;
    let statuses: Vec<_> = refused
        .statuses
        .iter()
        .map(|each| (each.code(), each.current_limit.is_some()))
        .collect();
    assert_eq!(refused.overall_code(), Code::OverLimit);
    assert_eq!(
        statuses,
        [
            (Code::Ok, false),
            (Code::OverLimit, true),
            (Code::Ok, false),
            (Code::OverLimit, true)
        ]
    );
}

#[tokio::test]
async fn a_descriptors_hits_go_to_the_limits_that_read_it() {
    let policy = "limits: [{ name: a, per: a, window: 99/h }, { name: b, per: b, window: 99/h }, { name: ab, per: [a, b], window: 99/h }]";
    let rig = Rig::in_memory(policy).await;
    let mut call = envoy_call([
        RateLimitDescriptor {
            hits_addend: Some(0),
            ..descriptor("a=1")
        },
        descriptor("b=1"),
    ]);
    call.hits_addend = 7;
    rig.next().should_rate_limit(call).await;
    let after = rig.check("a=1 b=1 cost=0").await;
    assert_eq!(
        (after.left("a"), after.left("b"), after.left("ab")),
        (99, 92, 92)
    );
}

#[tokio::test]
async fn nothing_that_a_client_sends_becomes_an_error() {
    let rig = Rig::in_memory(POLICY).await;
    let with_user = |user: Vec<u8>| {
        let mut call = envoy_call([descriptor("tenant=a user=x")]);
        call.descriptors[0].entries[1].value = user.into();
        call
    };
    let code = async |call| rig.next().should_rate_limit(call).await.overall_code();
    for odd in [b"\xff\x00\r\n{}".to_vec(), vec![b'x'; 200_000]] {
        let codes = stream::iter(0..3)
            .then(|_| code(with_user(odd.clone())))
            .collect::<Vec<_>>()
            .await;
        assert_eq!(codes, [Code::Ok, Code::Ok, Code::OverLimit]);
    }
    assert_eq!(code(with_user(vec![b'x'; 3 << 20])).await, Code::OverLimit);
    assert_eq!(
        code(envoy_call(vec![descriptor("tenant=b"); 65])).await,
        Code::OverLimit
    );
    assert_eq!(
        code(envoy_call([descriptor("tenant=b"), descriptor("tenant=c")])).await,
        Code::OverLimit
    );
    assert_eq!(
        code(envoy_call([descriptor("tenant=b cost=lots")])).await,
        Code::OverLimit
    );
    assert_eq!(rig.metric("weir_decisions_total cause=invalid").await, 4.0);
    assert_eq!(
        code(envoy_call([descriptor("tenant=b"), descriptor("tenant=b")])).await,
        Code::Ok
    );
    assert_eq!(code(envoy_call([])).await, Code::Ok);
}

#[tokio::test]
async fn health_and_reflection_answer() {
    let rig = Rig::in_memory(POLICY).await;
    for service in [
        "",
        "ratelimit",
        "envoy.service.ratelimit.v3.RateLimitService",
    ] {
        let health = HealthClient::new(rig.next().channel.clone())
            .check(HealthCheckRequest {
                service: service.into(),
            })
            .await;
        assert_eq!(
            health.unwrap().into_inner().status(),
            ServingStatus::Serving
        );
    }
    let question = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let answers = ServerReflectionClient::new(rig.next().channel.clone())
        .server_reflection_info(stream::iter([question]))
        .await;
    let services = format!(
        "{:?}",
        answers.unwrap().into_inner().message().await.unwrap()
    );
    assert!(
        services.contains("envoy.service.ratelimit.v3.RateLimitService")
            && services.contains("weir.v1.Limiter"),
        "{services}"
    );
    assert_eq!(
        (
            rig.next().get("/healthcheck").await.text,
            rig.next().get("/readyz").await.status
        ),
        ("OK".into(), 200)
    );
}

fn attributes(text: &str) -> Vec<Attribute> {
    pairs(text)
        .map(|(key, value)| Attribute {
            key: key.to_owned().into(),
            value: value.to_owned().into(),
        })
        .collect()
}

#[tokio::test]
async fn apps_check_renew_finish_and_refund() {
    let rig =
        Rig::in_memory("limits: [{ name: tokens, per: tenant, window: 100/h, counts: tokens }]")
            .await;
    let mut app = LimiterClient::new(rig.next().channel.clone());
    let check = CheckRequest {
        domain: "api".into(),
        attributes: attributes("tenant=a tokens=80"),
        ..CheckRequest::default()
    };
    let passed = app.check(check.clone()).await.unwrap().into_inner();
    assert_eq!(
        (
            passed.allowed,
            passed.limits[0].remaining,
            &passed.headers[1].value
        ),
        (true, 20, &r#""tokens";r=20;t=3600"#.into())
    );
    let refused = app.check(check).await.unwrap().into_inner();
    assert_eq!(
        (
            refused.http_status,
            &*refused.reason,
            &*refused.limit,
            refused.retry_after
        ),
        (429, "rate", "tokens", Some(1))
    );
    assert!(refused.body.contains("violated-policies"));

    app.renew(RenewRequest {
        ticket: passed.ticket.clone(),
    })
    .await
    .unwrap();
    let finish = |ticket: &str| FinishRequest {
        ticket: ticket.into(),
        attributes: attributes("tokens=30"),
    };
    assert_eq!(
        app.finish(finish(&passed.ticket))
            .await
            .unwrap()
            .into_inner()
            .limits[0]
            .remaining,
        70
    );
    assert!(
        app.finish(finish(&passed.ticket))
            .await
            .unwrap()
            .into_inner()
            .repeated
    );
    assert_eq!(
        app.finish(finish("forged")).await.unwrap_err().code(),
        GrpcCode::InvalidArgument
    );
    assert_eq!(
        app.renew(RenewRequest {
            ticket: passed.ticket
        })
        .await
        .unwrap_err()
        .code(),
        GrpcCode::FailedPrecondition
    );

    let amount = AmountRequest {
        domain: "api".into(),
        attributes: attributes("tenant=a tokens=10"),
    };
    assert_eq!(
        app.refund(amount.clone())
            .await
            .unwrap()
            .into_inner()
            .limits[0]
            .remaining,
        80
    );
    assert_eq!(
        app.charge(amount).await.unwrap().into_inner().limits[0].remaining,
        70
    );
}

/// Sends each piece as a frame, and returns the gRPC status and the length of the answer.
async fn raw_call(rig: &Rig, path: &str, pieces: &[&[u8]]) -> (GrpcCode, usize) {
    let socket = TcpStream::connect(rig.replicas[0].0.addresses.grpc)
        .await
        .unwrap();
    let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let head = http::Request::post(format!("http://weir{path}"))
        .header("content-type", "application/grpc");
    let (answer, mut body) = client.send_request(head.body(()).unwrap(), false).unwrap();
    for piece in pieces {
        body.send_data(piece.to_vec().into(), false).unwrap();
    }
    body.send_data(Default::default(), true).unwrap();
    let (head, mut body) = answer.await.unwrap().into_parts();
    let length = body
        .data()
        .await
        .map_or(0, |message| message.unwrap().len());
    let status = body.trailers().await.unwrap().unwrap_or(head.headers);
    (
        GrpcCode::from_bytes(status["grpc-status"].as_bytes()),
        length,
    )
}

#[tokio::test]
async fn a_message_may_come_in_pieces_and_a_broken_one_charges_nothing() {
    let rig = Rig::in_memory(POLICY).await;
    let method = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
    let message = envoy_call([descriptor("tenant=a")]).encode_to_vec();
    let framed = [&[0, 0, 0, 0, message.len() as u8][..], &message].concat();
    let (code, length) = raw_call(&rig, method, &framed.chunks(3).collect::<Vec<_>>()).await;
    assert!(code == GrpcCode::Ok && length > 5);

    let broken: [(&str, &[&[u8]], GrpcCode); 7] = [
        (method, &[], GrpcCode::Internal),
        (method, &[&framed[..framed.len() - 1]], GrpcCode::Internal),
        (method, &[&framed, &framed], GrpcCode::Internal),
        (method, &[&[0, 0, 0, 0, 1, 0xff]], GrpcCode::Internal),
        (method, &[&[1], &framed[1..]], GrpcCode::Unimplemented),
        (
            "/weir.v1.Limiter/Chuck",
            &[&framed],
            GrpcCode::Unimplemented,
        ),
        ("/other.Service/Method", &[&framed], GrpcCode::Unimplemented),
    ];
    for (path, pieces, code) in broken {
        assert_eq!(
            raw_call(&rig, path, pieces).await,
            (code, 0),
            "{path} {pieces:?}"
        );
    }
    assert_eq!(rig.check("tenant=a cost=0").await.left("tenant"), 9);
}

#[tokio::test]
async fn thousands_of_calls_on_one_connection_are_all_decided() {
    let rig = Rig::start(StoreKind::Redis, POLICY).await;
    let client = rig.next();
    let calls = (0..5_000).map(|tenant| {
        client.should_rate_limit(envoy_call([descriptor(&format!("tenant=t{tenant}"))]))
    });
    let answers = futures_util::future::join_all(calls).await;
    assert_eq!(
        answers
            .iter()
            .filter(|answer| answer.overall_code() == Code::Ok)
            .count(),
        1_000
    );
    assert_eq!(client.metric("weir_store_errors_total").await, 0.0);
}
