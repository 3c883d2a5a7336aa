#!lua
-- Writes and follows settings, and notes the consumers of quotas. ARGV[1] says which.

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- KEYS: 1 values by name, 2 names by the version of their last change. ARGV: names and values.
-- A removed setting keeps its version, which is how followers learn of it.
if ARGV[1] == 'write' then
  -- Versions follow the clock, so that they still rise after a failover that lost the latest.
  local version = math.max(now, tonumber(redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2] or 0))
  for i = 2, #ARGV, 2 do
    version = version + 1
    redis.call('ZADD', KEYS[2], version, ARGV[i])
    if ARGV[i + 1] == '' then
      redis.call('HDEL', KEYS[1], ARGV[i])
    else
      redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
    end
  end
  return 0
end

-- KEYS: as above. ARGV: 2 the cursor's version or 0, 3 its name, 4 the size of a page.
if ARGV[1] == 'follow' then
  local lost = tonumber(redis.call('ZSCORE', KEYS[2], ARGV[3]) or 0) < tonumber(ARGV[2])
  local names = redis.call('ZRANGE', KEYS[2], '(' .. (lost and '0' or ARGV[2]), '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[4])
  if #names == 0 then return { lost and 1 or 0, 0, {}, {} } end
  local version = tonumber(redis.call('ZSCORE', KEYS[2], names[#names]))
  return { lost and 1 or 0, version, names, redis.call('HMGET', KEYS[1], unpack(names)) }
end

-- KEYS: 1 consumers by tenant. ARGV: 2 the time to impose or 0, then tenants, the seconds
-- until which each is kept, and plans.
local second = math.floor((ARGV[2] ~= '0' and ARGV[2] or now) / 1000000)
local latest, added = second + redis.call('TTL', KEYS[1]), 0
for i = 3, #ARGV, 3 do
  local known = tonumber(string.match(redis.call('HGET', KEYS[1], ARGV[i]) or '0', '%d+'))
  local kept_until = math.max(known, tonumber(ARGV[i + 1]))
  added = added + redis.call('HSET', KEYS[1], ARGV[i], string.format('%d %s', kept_until, ARGV[i + 2]))
  latest = math.max(latest, kept_until)
end
redis.call('EXPIRE', KEYS[1], math.max(1, latest - second))
-- Looking at two entries for each new one keeps the expired below half.
local sample = redis.call('HRANDFIELD', KEYS[1], 2 * added, 'WITHVALUES')
for i = 1, #sample, 2 do
  if tonumber(string.match(sample[i + 1], '%d+')) < second then redis.call('HDEL', KEYS[1], sample[i]) end
end
return 0
