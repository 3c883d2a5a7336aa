#!lua
-- Agrees on the secret and counts the replicas. It writes, so it also proves the node usable.
--
-- KEYS: 1 the secret, 2 the replicas. ARGV: 1 this replica's secret, 2 its id, 3 the
-- milliseconds after which a silent replica no longer counts.

local TEN_YEARS = 10 * 366 * 86400

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local secret = redis.call('GET', KEYS[1]) or ARGV[1]
redis.call('SET', KEYS[1], secret, 'EX', TEN_YEARS)

redis.call('ZADD', KEYS[2], now, ARGV[2])
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now - ARGV[3] * 1000)
redis.call('PEXPIRE', KEYS[2], ARGV[3])

return { now, secret, redis.call('ZCARD', KEYS[2]) }
