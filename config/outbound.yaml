# For workers that call other people's APIs through `weir::client::Pacer`.
domain: outbound

limits:
  # A little under the 10 a second that the API allows, since the network bunches calls.
  - { name: pace, per: [api], rate: 19/2s, burst: 1, max_delay: 3s }
  # A call holds its slot while it waits for its turn too.
  - { name: workers, per: [api], concurrent: 20, hold: 60s }
  # A worker that is sent Retry-After fills this for that long, and all workers wait.
  - { name: pause, per: [pause], utilisation: true, shed: { normal: 50% } }
