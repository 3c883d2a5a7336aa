# The shape of Stripe's published limits. Send `tenant`, `mode` (live or sandbox), `method` and
# `path`, and `subscription` when an invoice is created. Stripe does not publish its concurrency
# limits, so those two figures are ours.
domain: stripe
headers: [stripe]

routes:
  - { name: create-payment, match: POST /v1/payment_intents }
  - { name: update-payment, match: ["POST /v1/payment_intents/{object}", "POST /v1/payment_intents/{object}/{action}"] }
  - { name: read-payment, match: ["GET /v1/payment_intents", "GET /v1/payment_intents/{object}"] }
  - { name: create-invoice, match: POST /v1/invoices }

limits:
  - { name: live, per: [tenant], unless: { mode: sandbox }, window: 100/s, reason: global-rate }
  - { name: sandbox, per: [tenant], when: { mode: sandbox }, window: 25/s, reason: global-rate }
  - { name: endpoint-rate, per: [tenant, mode, route], window: 25/s }
  - { name: global-concurrency, per: [tenant, mode], concurrent: 50 }
  - { name: endpoint-concurrency, per: [tenant, mode, route], concurrent: 20 }
  - { name: object-updates, per: [tenant, object], routes: [update-payment], window: 1000/h, reason: resource-specific }
  - { name: invoices, per: [tenant, subscription], routes: [create-invoice], window: 10/min, reason: resource-specific }

  # Each transaction earns 500 reads over a rolling 30 days, and everyone has at least 10,000.
  - name: transactions
    per: [tenant]
    routes: [create-payment]
    unless: { mode: sandbox }
    quota: unlimited/30d
    outcome: { status: 2xx }
  - name: reads
    per: [tenant]
    when: { method: GET }
    unless: { mode: sandbox }
    quota: 10000/30d
    earn: { each: 500, from: transactions }
    reason: resource-specific
