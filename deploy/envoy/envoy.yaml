# Envoy at the edge of an API, asking weir about every request. It goes with config/example.yaml.
# To adapt it, change the token issuer, the closed and shaped routes, and the addresses at the end.
static_resources:
  listeners:
    - name: api
      address:
        socket_address: { address: 0.0.0.0, port_value: 10000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: api
                # The client is the TCP peer, whatever X-Forwarded-For it sends. Behind a load
                # balancer, set the hops to the number of your own proxies in front of Envoy.
                use_remote_address: true
                xff_num_trusted_hops: 0
                # So that no spelling of a closed route's path reaches the open filter.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT

                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        # The routes that have `on_failure: deny` in the policy.
                        - match: { prefix: /v1/login, case_sensitive: false }
                          route: { cluster: app }
                          typed_per_filter_config:
                            weir.closed: &ask_weir
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                # One descriptor each, since a missing value drops its whole descriptor.
                                - actions: [{ request_headers: { header_name: ":method", descriptor_key: method } }]
                                - actions: [{ request_headers: { header_name: ":path", descriptor_key: path } }]
                                - actions: [{ remote_address: {} }]
                                # Only from a verified token, never from a header.
                                - actions:
                                    - metadata:
                                        descriptor_key: tenant
                                        metadata_key:
                                          key: envoy.filters.http.jwt_authn
                                          path: [{ key: token }, { key: tenant }]
                                # The finish. Without a ticket from the check, Envoy does not send it.
                                - apply_on_stream_done: true
                                  actions:
                                    - metadata:
                                        descriptor_key: weir.ticket
                                        metadata_key:
                                          key: envoy.filters.http.ratelimit
                                          path: [{ key: ticket }]
                                    - extension:
                                        name: envoy.rate_limit_descriptors.expr
                                        typed_config:
                                          "@type": type.googleapis.com/envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor
                                          descriptor_key: status
                                          text: response.code
                                          skip_if_error: true
                                    # The real amount, if the app reports one. Else the estimate stays.
                                    - metadata:
                                        descriptor_key: tokens
                                        metadata_key: { key: app, path: [{ key: tokens }] }
                                        skip_if_absent: true
                        - match: { prefix: /v1/payments, case_sensitive: false }
                          route: { cluster: app }
                          typed_per_filter_config: { weir.closed: *ask_weir }
                        # Servers differ on what such a path means, so it may be one of those.
                        - match: { safe_regex: { regex: ".*[;%].*" } }
                          route: { cluster: app }
                          typed_per_filter_config: { weir.closed: *ask_weir }
                        # The routes that a limit with `max_delay` shapes.
                        - match: { prefix: /v1/exports, case_sensitive: false }
                          route: { cluster: app }
                          typed_per_filter_config: { weir.shaped: *ask_weir }
                        - match: { prefix: / }
                          route: { cluster: app }
                          typed_per_filter_config: { weir.open: *ask_weir }

                http_filters:
                  # A request without a token goes on as anonymous. One with a bad token gets a 401.
                  - name: envoy.filters.http.jwt_authn
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
                      providers:
                        issuer:
                          issuer: https://auth.example.com
                          local_jwks: { filename: /etc/envoy/jwks.json }
                          payload_in_metadata: token
                          forward: true
                      rules:
                        - match: { prefix: / }
                          requires:
                            requires_any:
                              requirements: [{ provider_name: issuer }, { allow_missing: {} }]
                  # weir decides what happens when Redis fails. Envoy decides what happens when weir
                  # does, and only per filter, so there is one filter for each answer.
                  - name: weir.open
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      timeout: 0.1s
                      failure_mode_deny: false
                      rate_limit_service: &weir
                        transport_api_version: V3
                        grpc_service: { envoy_grpc: { cluster_name: weir } }
                  - name: weir.closed
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      timeout: 0.1s
                      failure_mode_deny: true
                      status_on_error: { code: ServiceUnavailable }
                      rate_limit_service: *weir
                  # weir holds a shaped call within the filter's timeout, so that is above `max_delay`.
                  - name: weir.shaped
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      timeout: 3s
                      failure_mode_deny: false
                      rate_limit_service: *weir
                  # The finish cannot read response headers, so this keeps the one that it needs.
                  - name: envoy.filters.http.header_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_to_metadata.v3.Config
                      response_rules:
                        - header: x-tokens-used
                          on_header_present: { metadata_namespace: app, key: tokens }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

                # A refusal that is not the caller's fault becomes a 503.
                local_reply_config:
                  mappers:
                    - status_code: 503
                      filter:
                        metadata_filter:
                          match_if_key_not_found: false
                          matcher:
                            filter: envoy.filters.http.ratelimit
                            path: [{ key: reason }]
                            value: { string_match: { safe_regex: { regex: shed|store_failure } } }

  clusters:
    - name: weir
      type: STRICT_DNS
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      # Past this many calls in flight Envoy fails the call itself, and an open route then passes.
      circuit_breakers:
        thresholds: [{ max_requests: 100000, max_pending_requests: 100000 }]
      health_checks:
        - grpc_health_check: {}
          timeout: 1s
          interval: 1s
          no_traffic_interval: 1s
          healthy_threshold: 1
          unhealthy_threshold: 1
      # One healthy replica is enough: never send calls to the others.
      common_lb_config: { healthy_panic_threshold: { value: 0 } }
      load_assignment:
        cluster_name: weir
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8081 } } }
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8082 } } }
    - name: app
      type: STRICT_DNS
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8000 } } }
