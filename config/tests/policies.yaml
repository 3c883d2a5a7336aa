# Run these with `weir test config/tests`.
policy: ../example.yaml
tests:
  - name: a report costs 50 of an anonymous caller's 60 an hour
    steps:
      - call: &report { remote_address: 203.0.113.7, path: /v1/reports/sales }
        expect: { remaining: { anonymous: 10 } }
      - { call: *report, expect: { limit: anonymous, retry_after: 3600 } }
      - { wait: 1h, call: *report }
  - name: only failed logins count
    steps:
      - { call: &login { remote_address: 203.0.113.7, route: login }, times: 20, finish: { status: 200 } }
      - { call: *login, times: 5, finish: { status: 401 } }
      - { call: *login, expect: { limit: failed-logins } }
  - name: exports are spaced out
    steps:
      - { call: { tenant: acme, route: exports }, times: 3, expect: { delay_ms: 400 } }
---
policy: ../login.yaml
tests:
  - name: guesses from many addresses do not lock out the owner
    steps:
      - { call: { account: a, remote_address: "192.0.2.{n}" }, times: 30, finish: { status: 401 } }
      - { call: { account: a, remote_address: 192.0.2.99 }, expect: { limit: account } }
      - { call: { account: a, remote_address: 192.0.2.99, known_device: true } }
---
policy: ../outbound.yaml
tests:
  - name: each API has its own pace
    steps:
      - { call: { api: billing }, times: 2, finish: {}, expect: { delay_ms: 106 } }
      - { call: { api: mail }, expect: { delay_ms: 0 } }
---
policy: ../starter.yaml
tests:
  - name: the starter only observes
    steps:
      - { call: &guess { remote_address: 203.0.113.7, route: login }, times: 10, expect: { would_refuse: none } }
      - { call: *guess, expect: { would_refuse: logins } }
