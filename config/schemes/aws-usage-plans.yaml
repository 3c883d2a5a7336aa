# The shape of Amazon API Gateway's usage plans: a rate, a burst and a quota for each key, under the
# ceilings of the account and the region. Send `api_key`, `account`, `method` and `path`. The account's
# figures are AWS's defaults, and the others are ours. Calls without an `account` share one.
domain: aws

routes:
  - { name: list-pets, match: GET /pets }
  - { name: add-pet, match: POST /pets }

limits:
  - { name: region, rate: 50000/s, burst: 20000 }
  - { name: account, per: [account], rate: 10000/s, burst: 5000 }
  - { name: no-account, unless: { account: { present: true } }, rate: 10000/s, burst: 5000, capacity: false }
  - { name: known-keys-only, deny: true, unless: { api_key: { present: true } } }
  - { name: key-rate, per: [api_key], rate: 10/s, burst: 20 }
  - { name: method-rate, per: [api_key, route], routes: [add-pet], rate: 2/s, burst: 5 }
  - { name: key-quota, per: [tenant], quota: 1000/day }
  - { name: method-quota, per: [tenant, route], routes: [add-pet], quota: 100/day }

plans:
  basic: {}
  silver: { key-rate: { rate: 100/s, burst: 200 }, key-quota: 50000/week }
  gold: { key-rate: { rate: 1000/s, burst: 2000 }, method-rate: unlimited, key-quota: 10000000/month, method-quota: unlimited }
default_plan: basic
