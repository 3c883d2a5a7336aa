//! Requests through a real Envoy, with and without a decision. Its upstream is another listener of
//! the same Envoy.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::contender::Contender;
use crate::options::Options;
use crate::requests::{self, Caller, Descriptors};
use crate::round::Round;
use crate::support::process::{Process, free_port, program, write};
use crate::{http, report};

pub fn run(options: &Options) {
    let setup = &options.setup("--connections 1");
    let contenders = options.contenders(setup);
    let names: Vec<_> = contenders
        .iter()
        .map(Contender::name)
        .chain(["Envoy alone"])
        .collect();
    let requests = requests::callers(setup).map(|Caller { tenant, route }| {
        format!("GET / HTTP/1.1\r\nhost: app\r\ntenant: {tenant}\r\nroute: r{route}\r\n\r\n")
    });
    let requests: Vec<_> = requests.collect();
    let title = format!("Envoy {}", options.with);
    report::table(&title, &names, options.rounds, |row| {
        // In the last row Envoy asks nobody, and an idle floor stands in as the server to measure.
        let asked = contenders.get(row);
        let port = free_port();
        let running = asked.unwrap_or(&Contender::Floor).start(setup);
        let config = config(port, asked, running.server.grpc).to_string();
        let envoy = Process::start(|folder| {
            let mut command = program("envoy");
            command.args(["--disable-hot-restart", "--concurrency", "1", "-c"]);
            command.arg(write(folder, "envoy.json", &config));
            command
        });
        let _envoy = envoy.listening(port);
        thread::sleep(Duration::from_millis(300));
        Round::measure(&running, setup, options.seconds, |load| {
            http::run(port, &requests, load)
        })
    });
}

fn config(port: u16, asked: Option<&Contender>, service_port: u16) -> Value {
    let address =
        |port| json!({ "socket_address": { "address": "127.0.0.1", "port_value": port } });
    let kind = |name: &str| format!("type.googleapis.com/envoy.extensions.filters.{name}");
    let [tenant, route] = ["tenant", "route"]
        .map(|name| json!({ "request_headers": { "header_name": name, "descriptor_key": name } }));
    let mut descriptors = vec![json!({ "actions": [tenant, route] })];
    if asked.map(Contender::descriptors) == Some(Descriptors::OnePerLimit) {
        let all =
            json!({ "generic_key": { "descriptor_key": "all", "descriptor_value": "calls" } });
        descriptors.extend([tenant, all].map(|action| json!({ "actions": [action] })));
    }
    let limit = json!({ "name": "limit", "typed_config": {
        "@type": kind("http.ratelimit.v3.RateLimit"),
        "domain": "api",
        "timeout": "1s",
        "failure_mode_deny": true,
        "rate_limit_service": { "grpc_service": { "envoy_grpc": { "cluster_name": "limits" } } },
    }});
    let router =
        json!({ "name": "router", "typed_config": { "@type": kind("http.router.v3.Router") } });
    let listener = |port: u16, filters: Value, mut route: Value| {
        route["match"] = json!({ "prefix": "/" });
        let host = json!({ "name": "app", "domains": ["*"], "rate_limits": descriptors, "routes": [route] });
        let manager = json!({
            "@type": kind("network.http_connection_manager.v3.HttpConnectionManager"),
            "stat_prefix": "app",
            "http_filters": filters,
            "route_config": { "virtual_hosts": [host] },
        });
        json!({ "address": address(port), "filter_chains": [{ "filters": [{ "name": "http", "typed_config": manager }] }] })
    };
    let cluster = |name: &str, port: u16| {
        let endpoints = json!([{ "lb_endpoints": [{ "endpoint": { "address": address(port) } }] }]);
        json!({ "name": name, "http2_protocol_options": {}, "load_assignment": { "cluster_name": name, "endpoints": endpoints } })
    };
    let app_port = free_port();
    let filters = match asked {
        Some(_) => json!([limit, router]),
        None => json!([router]),
    };
    json!({ "static_resources": {
        "listeners": [
            listener(app_port, json!([router]), json!({ "direct_response": { "status": 200 } })),
            listener(port, filters, json!({ "route": { "cluster": "app" } })),
        ],
        "clusters": [cluster("app", app_port), cluster("limits", service_port)],
    }})
}
