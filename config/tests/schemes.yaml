policy: ../schemes/stripe.yaml
tests:
  - name: a payment takes 1,000 updates an hour
    steps:
      - { call: &update { tenant: a, mode: live, method: POST, path: /v1/payment_intents/1 }, times: 1000, every: 1s, finish: {} }
      - { call: *update, expect: { limit: object-updates } }
---
policy: ../schemes/github.yaml
tests:
  - name: an address gets 60 calls in each clock hour
    at: 2029-01-01T10:45:00Z
    steps:
      - { call: &read { remote_address: 203.0.113.7 }, times: 60 }
      - { call: *read, expect: { limit: anonymous, retry_after: 900 } }
---
policy: ../schemes/aws-usage-plans.yaml
tests:
  - name: a call without a key is blocked
    steps:
      - { call: { path: /pets }, expect: { reason: blocked } }
---
policy: ../schemes/shopify.yaml
tests:
  - name: the REST bucket holds 40 and drains 2 a second
    steps:
      - { call: &rest { app: a, store: s, route: rest }, times: 40 }
      - { call: *rest, expect: refused }
      - { wait: 1s, call: *rest, times: 2, expect: { remaining: { rest: 0 } } }
---
policy: ../schemes/cloudflare.yaml
tests:
  - name: four failed logins start a block of ten minutes
    steps:
      - { call: &login { remote_address: 203.0.113.7, route: login }, times: 4, finish: { status: 403 } }
      - { wait: 5min, call: *login, expect: { reason: blocked, retry_after: 300 } }
---
policy: ../schemes/model-api.yaml
tests:
  - name: an estimate is settled
    steps:
      - { call: &ask { tenant: a, model: m, route: messages }, finish: { output_tokens: 100 } }
      - { call: *ask, expect: { remaining: { output: 6900 } } }
