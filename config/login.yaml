# Password guessing. The app checks with `account` as it was typed and with `remote_address`, before
# it looks the account up, so the answer cannot show whether the account exists. It finishes with
# the status: 401 for a wrong password and for an unknown account alike.
#
# If the client has a valid cookie from an earlier login to this account, the app also sends
# `known_device: true`. That keeps the owner's way in open while strangers are locked out.
domain: login
on_failure: deny

limits:
  # One address gets only a few guesses at an account: too few to use up `account`.
  - { name: account-and-address, per: [account, remote_address], window: 5/h, outcome: { status: 401 } }
  # Guesses from many addresses add up here.
  - name: account
    per: [account]
    unless: { known_device: true }
    window: 30/h
    outcome: { status: 401 }
  # A stolen cookie is not unlimited either.
  - name: account-from-known-devices
    per: [account]
    when: { known_device: true }
    window: 30/h
    outcome: { status: 401 }
  # One address that tries many accounts.
  - { name: address, per: [remote_address], window: 100/h, outcome: { status: 401 } }
