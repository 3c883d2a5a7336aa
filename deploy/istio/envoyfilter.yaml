# Has Istio's ingress gateway ask weir about every request. It expects the Helm chart as the release
# `weir` in the namespace `weir`.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: { name: weir, namespace: istio-system }
spec:
  workloadSelector:
    labels: { istio: ingressgateway }
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: { name: envoy.filters.http.router }
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: api
            # Keep it above the policy's `max_delay`, if there is one.
            timeout: 0.1s
            failure_mode_deny: false
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc:
                  cluster_name: outbound|8081||weir.weir.svc.cluster.local
                  # The default is the cluster's name, which is not a valid host.
                  authority: weir.weir.svc.cluster.local
    - applyTo: VIRTUAL_HOST
      match: { context: GATEWAY }
      patch:
        operation: MERGE
        value:
          # One descriptor each, since a missing value drops its whole descriptor.
          rate_limits:
            - actions: [{ request_headers: { header_name: ":method", descriptor_key: method } }]
            - actions: [{ request_headers: { header_name: ":path", descriptor_key: path } }]
            - actions: [{ remote_address: {} }]
