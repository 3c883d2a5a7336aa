# The shape of Cloudflare's rate limiting rules, with figures of our own: count by what the origin
# answered, and block for a time. Send `remote_address`, `method` and `path`. Finish with `status`,
# and with the response headers that a rule reads.
domain: cloudflare

routes:
  - { name: login, match: POST /login }
  - { name: form, match: POST /form }
  - { name: search, match: /search }

limits:
  - { name: failed-logins, per: [remote_address], routes: [login], window: 4/min, outcome: { status: [401, 403] }, block_for: 10min }
  - { name: flagged-forms, per: [remote_address], routes: [form], window: 2/10s, outcome: { x-spam: "yes" }, block_for: 1h }
  - { name: search-score, per: [remote_address], routes: [search], window: 400/min, counts: x-score, reserve: 1, block_for: 10min }
