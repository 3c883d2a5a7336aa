# A trial on one machine: Envoy on port 10000, weir's admin port on 6070, and Prometheus on 9090.
name: weir
services:
  weir:
    build: ../..
    command: [weir, serve, --config, /etc/weir/config/example.yaml]
    environment:
      WEIR_REDIS: redis://redis
      WEIR_ADMIN_TOKEN_FILE: /run/secrets/admin-token
    secrets: [admin-token]
    # The folder, because a mounted file does not follow an editor's rename.
    volumes: ["../../config:/etc/weir/config:ro"]
    ports: ["127.0.0.1:10000:10000", "127.0.0.1:6070:6070"]
    stop_grace_period: 20s
    depends_on: [redis]

  # Envoy and the app share weir's network, so the loopback addresses in envoy.yaml hold.
  envoy:
    image: envoyproxy/envoy:v1.40-latest
    network_mode: service:weir
    volumes:
      - ../envoy/envoy.yaml:/etc/envoy/envoy.yaml:ro
      - ./jwks.json:/etc/envoy/jwks.json:ro
  app:
    image: traefik/whoami:v1.10
    command: [--port, "8000"]
    network_mode: service:weir

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/weir/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes: ["../prometheus:/etc/weir:ro"]
    ports: ["127.0.0.1:9090:9090"]

secrets:
  admin-token: { environment: ADMIN_TOKEN }
volumes:
  redis: {}
