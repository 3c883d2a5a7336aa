# A model API with token budgets. Send `api_key`, `remote_address`, `model`, `path` and estimates of
# `input_tokens` and `output_tokens`. Finish with the real numbers, their sum as `tokens`, and `status`.
domain: models

routes:
  - { name: messages, match: /v1/messages }

limits:
  - { name: strangers, per: [remote_address], unless: { tenant: { present: true } }, window: 20/min }
  - { name: requests, per: [tenant, model], rate: 50/min }
  - { name: streams, per: [tenant], concurrent: 10, hold: 10min }
  # Buckets, which take the difference however long the call ran.
  - { name: input, per: [tenant, model], routes: [messages], rate: 40000/min, counts: input_tokens, reserve: 2000 }
  - { name: output, per: [tenant, model], routes: [messages], rate: 8000/min, counts: output_tokens, reserve: 1000 }
  # A limit per `model` skips a call that names none, so such calls count as one more model.
  - { name: default-requests, per: [tenant], unless: &has-model { model: { present: true } }, rate: 50/min }
  - { name: default-input, per: [tenant], routes: [messages], unless: *has-model, rate: 40000/min, counts: input_tokens, reserve: 2000 }
  - { name: default-output, per: [tenant], routes: [messages], unless: *has-model, rate: 8000/min, counts: output_tokens, reserve: 1000 }
  - name: monthly
    per: [tenant]
    routes: [messages]
    quota: 5000000/month
    counts: tokens
    reserve: 3000
    outcome: { status: 2xx }
    soft: [80%, 95%]

plans:
  trial: {}
  scale:
    requests: 2000/min
    streams: 200
    input: 800000/min
    output: 160000/min
    default-requests: 2000/min
    default-input: 800000/min
    default-output: 160000/min
    monthly: { quota: 500000000/month, overage: 20% }
default_plan: trial
