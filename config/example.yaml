# An API with layered limits. docs/policy.md explains every key.
domain: api
request_headers: { api_key: x-api-key } # for nginx, Traefik, Caddy and HAProxy

routes: # the most specific match wins
  - { name: login, match: POST /v1/login, on_failure: deny, priority: critical }
  - { name: update-payment, match: "POST /v1/payments/{object}", cost: 5, on_failure: deny }
  - { name: reports, match: "/v1/reports/{*rest}", cost: 50, priority: low }
  - { name: chat, match: POST /v1/chat }
  - { name: exports, match: POST /v1/exports }

limits: # every limit that applies is charged, all or none
  - { name: guard, rate: 20000/s, shed: { low: 50%, normal: 80% } }
  - { name: global-rate, per: [tenant], rate: 100/s, burst: 200 }
  - { name: endpoint-rate, per: [tenant, route], rate: 25/s, counts: requests }
  - { name: object-updates, per: [tenant, object], routes: [update-payment], window: 1000/h, counts: requests }
  - { name: global-concurrency, per: [tenant], concurrent: 100, hold: 30s }
  - { name: monthly, per: [tenant], quota: 1000000/month, soft: 80% }
  - { name: anonymous, per: [remote_address], unless: { tenant: { present: true } }, window: 60/h }
  # The check reserves an estimate, and the finish corrects it, so the window outlasts any call.
  - { name: model-tokens, per: [tenant], routes: [chat], window: 3000000/15min, counts: tokens, reserve: 4000 }
  # Only failures count.
  - { name: failed-logins, per: [remote_address], routes: [login], window: 5/10min, outcome: { status: 401 } }
  # Calls are spaced out, and refused only if their turn is over 2 s away.
  - { name: export-pace, per: [tenant], routes: [exports], rate: 5/s, burst: 1, max_delay: 2s }

plans:
  pro: { global-rate: { rate: 1000/s, burst: 2000 }, monthly: { quota: 50000000/month } }
tenants:
  acme: { plan: pro, time_zone: Europe/Berlin }
