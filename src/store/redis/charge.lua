#!lua
-- Applies a batch of groups, as store/apply.rs and store/meter/ do; those explain the arithmetic.
-- It returns the records as it found them, and the replica works out the readings from those:
-- replicas scale out, and this shard does not.
--
-- ARGV: 1 the times, 2 the meters, 3 the terms, 4 the groups, 5 the claims, 6 the sums (see batch.rs).

local keys, call, pack, read, sub = KEYS, redis.call, struct.pack, struct.unpack, string.sub
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

local MAX_USED = 4 * 999999999999999
local LAST_SECOND = 2 ^ 32 - 1
local SPARE_SECONDS = 10
local BLANK = string.rep('\0', 28)
local LONGEST_JOINED = 92

local now, not_after, grace = read('<ddd', ARGV[1])
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1000000 + time[2]
end

-- A record is three numbers, A, B and C, the second at which its key expires, and a log's slices.
-- Lua joins strings byte by byte, so a long record goes into the reply by itself.
local stored, reply = call('MGET', unpack(keys)), { '' }
local A, B, C, expires, changed, heads = {}, {}, {}, {}, {}, {}
local slices, first, fresh = {}, {}, {}
for k = 1, #keys do
  local record = stored[k]
  if record then
    A[k], B[k], C[k], expires[k] = read('<dddI4', record)
    if #record > LONGEST_JOINED then reply[#reply + 1], record = record, sub(record, 1, #BLANK) end
  else
    stored[k], record, A[k], B[k], C[k], expires[k] = BLANK, BLANK, 0, 0, 0, 0
  end
  heads[k], changed[k] = record, false
end

local function add_to_b(k, _, amount)
  local sum = B[k] + amount
  B[k] = sum < MAX_USED and sum or MAX_USED
end

-- A: drained until. B: level. C: progress.
local function bucket(count, period)
  local meter = { add = add_to_b, top_up = add_to_b }
  function meter.used(k)
    local level, progress, elapsed = B[k], C[k], now - A[k]
    if progress >= period then progress = period - 1 end
    if elapsed > 0 then
      local total = elapsed * count + progress
      if total / period >= level then
        level, progress = 0, 0
      else
        local drained = floor(total / period)
        level, progress = level - drained, max(0, min(total - drained * period, period - 1))
      end
      A[k], B[k] = now, level
    end
    C[k] = progress
    return level
  end
  function meter.refund(k, _, amount)
    B[k] = max(0, B[k] - amount)
    if B[k] == 0 then C[k] = 0 end
  end
  meter.take_back = meter.refund
  function meter.expiry(k) return A[k] + B[k] * period / count end
  return meter
end

-- A: end of the period. B: its count. C: the count of the one before.
local function window(start, length, weighted, kept)
  local stop, half = start + length, ceil(length / 2)
  local meter = { add = add_to_b }
  function meter.used(k)
    local ends = A[k]
    if ends ~= stop then
      if ends < start + half then
        A[k], B[k], C[k] = stop, 0, kept > 0 and ends + half > start and B[k] or 0
      elseif ends < stop + half then
        A[k] = stop
      end
    end
    if weighted then return B[k] + ceil(C[k] * min(A[k] - now, length) / length) end
    return B[k]
  end
  function meter.refund(k, _, amount)
    if weighted then C[k] = max(0, C[k] - max(0, amount - B[k])) end
    B[k] = max(0, B[k] - amount)
  end
  local function counts_at(k, at)
    return at + length >= A[k] and B or kept > 0 and at + 2 * length >= A[k] and C or {}
  end
  function meter.used_at(k, at) return counts_at(k, at)[k] or 0 end
  function meter.top_up(k, at, amount)
    counts_at(k, at)[k] = max(0, min(meter.used_at(k, at) + amount, MAX_USED))
  end
  function meter.take_back(k, at, amount) meter.top_up(k, at, -amount) end
  function meter.expiry(k) return A[k] + kept end
  return meter
end

-- A: total. B: bytes of slices, each a time and a count. They are copied as rarely as can be: those
-- that have left are skipped by `first`, and what a batch adds waits in `fresh`.
local function log(length, exact_slices)
  local step = max(1, floor(length / 60))
  local meter = {}
  local function put(k, place, at, count)
    local all, slice = slices[k], count > 0 and pack('<dd', at, count) or ''
    slices[k], first[k] = sub(all, first[k], place - 1) .. slice .. sub(all, place + 16), 1
  end
  -- The place, time and count of the last slice, once an amount is added.
  local function appended(k, at, amount)
    local stop = #slices[k] + 1
    if stop > first[k] then
      local last, count = read('<dd', slices[k], stop - 16)
      if last >= at or (stop - first[k] >= exact_slices * 16 and last - last % step == at - at % step) then
        return stop - 16, max(last, at), count + amount
      end
    end
    return stop, at, amount
  end
  local function flush(k)
    if fresh[k] then put(k, appended(k, now, fresh[k])) end
    fresh[k] = nil
    return slices[k]
  end
  local function grow(k, amount)
    amount = min(amount, MAX_USED - A[k])
    A[k] = A[k] + amount
    return amount
  end
  local function take(k, place, amount)
    local at, count = read('<dd', slices[k], place)
    local taken = min(amount, count)
    A[k] = A[k] - taken
    put(k, place, at, count - taken)
    return taken
  end
  local function place_of(k, at)
    local all = flush(k)
    local low, high = 0, (#all + 1 - first[k]) / 16
    while low < high do
      local middle = floor((low + high) / 2)
      if read('<d', all, first[k] + middle * 16) < at then low = middle + 1 else high = middle end
    end
    return first[k] + low * 16
  end
  function meter.used(k)
    local all, place = slices[k] or stored[k], first[k] or #BLANK + 1
    while place < #all do
      local at, count = read('<dd', all, place)
      if at + length > now then break end
      A[k], place = A[k] - count, place + 16
    end
    slices[k], first[k] = all, place
    return A[k]
  end
  function meter.add(k, _, amount)
    amount = grow(k, amount)
    if amount > 0 then fresh[k] = (fresh[k] or 0) + amount end
  end
  function meter.refund(k, _, amount)
    while amount > 0 and #flush(k) > first[k] do amount = amount - take(k, #slices[k] - 15, amount) end
  end
  function meter.top_up(k, at, amount)
    if at + length <= now then return end
    local place = place_of(k, at)
    amount = grow(k, amount)
    if place < #slices[k] then
      local later, count = read('<dd', slices[k], place)
      put(k, place, later, count + amount)
    elseif amount > 0 then
      put(k, appended(k, at, amount))
    end
  end
  function meter.take_back(k, at, amount)
    if at + length <= now then return end
    local place = place_of(k, at)
    if place < #slices[k] and read('<d', slices[k], place) < at + step then take(k, place, amount) end
  end
  -- Also returns the slices, in two parts.
  function meter.expiry(k)
    if #slices[k] < first[k] and not fresh[k] then
      B[k] = 0
      return now, '', ''
    end
    local place, at, count = appended(k, fresh[k] and now or 0, fresh[k] or 0)
    B[k] = place + 16 - first[k]
    return at + length, sub(slices[k], first[k], place - 1), pack('<dd', at, count)
  end
  return meter
end

-- A: lapses at. B: value. Ledgers and leases expire the same way.
local function mark(length)
  local meter = {}
  function meter.used(k)
    if A[k] <= now then B[k] = 0 end
    return B[k]
  end
  function meter.add(k, _, amount) A[k], B[k] = now + length, min(B[k] + amount, MAX_USED) end
  function meter.refund(k, _, amount) B[k] = max(0, B[k] - amount) end
  meter.top_up, meter.take_back = meter.add, meter.refund
  function meter.expiry(k) return A[k] end
  return meter
end

local function new_meter(kind, p1, p2, p3, p4)
  if kind == 1 then return bucket(p1, p2) end
  if kind == 2 then return window(now - now % p1, p1, false, 0) end
  if kind == 3 then return window(now - now % p1, p1, true, p1) end
  if kind == 4 then
    local start, length = p1, p2 - p1
    if now >= p3 then
      start, length = now - (now - p3) % (p4 - p3), p4 - p3
    elseif now >= p2 then
      start, length = p2, p3 - p2
    end
    return window(start, length, false, length + length / 8)
  end
  if kind == 5 then return log(p1, 0) end
  if kind == 6 then return log(p1, 64) end
  return mark(p1)
end

local meters, late = {}, now > not_after
for n = 1, #ARGV[2] / 33 do meters[n] = new_meter(read('<Bdddd', ARGV[2], n * 33 - 32)) end

-- Its helpers are inside, since Lua makes them anew for every batch that gets to them.
local function apply_groups()
  local MAX_AMOUNT = MAX_USED / 4
  local ENFORCE, OBSERVE, SAMPLE, FOLLOW, TRIP = 1, 2, 4, 5, 6
  local REFUND, TAKE_BACK, TOP_UP, RENEW, REPLACE = 7, 8, 9, 10, 11
  local EARNED, SPLIT, TIMES, OTHERWISE, EXCESS = 1, 2, 3, 4, 5

  local terms, claims = {}, nil
  for place = 1, #ARGV[3], 29 do
    local meter, slots, mode, link, factor, amount, ceiling = read('<HBBBddd', ARGV[3], place)
    terms[#terms + 1] = {
      meter = meters[meter], slots = slots == 1, mode = mode, amount = amount, ceiling = ceiling,
      link = link > 0 and link, factor = factor,
    }
  end

  local function linked(t, used_before, fits_before)
    local link, amount, ceiling = t.link, t.amount, t.ceiling
    if link == EARNED then return amount, max(ceiling, min(t.factor * used_before, MAX_AMOUNT)) end
    if link == SPLIT then return amount, ceil(ceiling / max(2, used_before)) end
    if link == TIMES then
      amount = min(amount * max(1, used_before), MAX_AMOUNT)
      return amount, max(ceiling, min(amount * t.factor, MAX_AMOUNT))
    end
    return amount, link == OTHERWISE and not fits_before and t.factor or ceiling
  end

  -- The part of the amount that lies above the mark, given the charge before as it stands now.
  local function excess(t, k, before, issued)
    local meter, is_amendment = before.meter, before.mode == TAKE_BACK or before.mode == TOP_UP
    local level = is_amendment and meter.used_at and meter.used_at(k, issued) or meter.used(k)
    if t.mode == REFUND or t.mode == TAKE_BACK then level = level + t.amount end
    return max(0, min(t.amount, level - t.factor))
  end

  -- Returns when the ticket was issued and when it last took its slots, if it is still open.
  local function claim(number)
    local ledger, lease, bit, issued, life, renew_within = read('<HHBddd', ARGV[5], number * 29 - 28)
    -- Without a ledger there is nothing to claim, and the time is given.
    if ledger == 0 then return issued, issued end
    local taken = max(B[lease], issued)
    if now >= taken + (renew_within > 0 and renew_within or life) then return end
    local word, value = bit < 48 and B or C, 2 ^ (bit % 48)
    if floor(word[ledger] / value) % 2 == 1 then return end
    local k, latest = ledger, max(now, taken)
    if renew_within > 0 then k, B[lease] = lease, latest else word[ledger] = word[ledger] + value end
    claims = claims or mark(0)
    A[k], changed[k] = max(A[k], latest + life), claims
    return issued, taken
  end

  local function change(k, t, amount, at)
    local meter, mode = t.meter, t.mode
    if mode == REFUND then return meter.refund(k, at, amount) end
    if mode == TOP_UP then return meter.top_up(k, at, amount) end
    if mode == TAKE_BACK or mode == RENEW then meter.take_back(k, at, amount) end
    if mode == REPLACE then
      A[k], B[k], C[k], slices[k], first[k], fresh[k] = 0, 0, 0, '', 1, nil
      meter.used(k)
    end
    if mode ~= TAKE_BACK then meter.add(k, at, amount) end
  end

  -- Each group is its number of charges, its claim or 0, and a key and terms for each charge.
  local groups = { read('<' .. string.rep('H', #ARGV[4] / 2), ARGV[4]) }
  local admissions, place, fit, amounts = 0, 1, {}, {}
  while place < #groups do
    local from, to, ticket = place + 2, place + groups[place] * 2, groups[place + 1]
    place = to + 2
    -- The callers of a late batch have had their answer, but a finish is good at any time.
    if ticket > 0 or not late then
      local admitted, used, fits = true, 0, false
      for i = from, to, 2 do
        local t = terms[groups[i + 1]]
        local amount, ceiling = t.amount, t.ceiling
        if t.link then amount, ceiling = linked(t, used, fits) end
        used = t.meter.used(groups[i])
        fits = used + (amount > 0 and amount or 1) <= ceiling
        if not fits and (t.mode == ENFORCE or t.mode == TRIP) then admitted = false end
        fit[i - from + 1], amounts[i - from + 1] = fits, amount
      end

      local issued, taken = now, now
      if ticket > 0 then
        issued, taken = claim(ticket)
        admitted = issued ~= nil
      end
      if admitted then admissions = admissions + 1 end

      for i = from, issued and to or 0, 2 do
        local k, t, n = groups[i], terms[groups[i + 1]], i - from + 1
        local mode, amount, due = t.mode, amounts[n], admitted
        if mode ~= ENFORCE then
          if t.link == EXCESS then amount = excess(t, groups[i - 2], terms[groups[i - 1]], issued) end
          if mode == OBSERVE then due = admitted and fit[n]
          elseif mode == SAMPLE then due = fit[n]
          elseif mode == FOLLOW then due = fit[n - 2]
          elseif mode == TRIP then due = fit[n] and not fit[n - 2]
          end
        end
        if due and (amount > 0 or mode == REPLACE) then
          local meter = t.meter
          if mode < REFUND then meter.add(k, now, amount) else change(k, t, amount, t.slots and taken or issued) end
          changed[k] = meter
        end
      end
    end
  end
  return admissions
end

-- In most batches every call is plain and passes. Then one step for each key does the same.
local admissions = false
if #ARGV[6] > 0 and not late then
  local sums = { read('<H' .. string.rep('Hdd', #keys), ARGV[6]) }
  admissions = sums[1]
  for k = 1, #keys do
    local i = 3 * k
    if meters[sums[i - 1]].used(k) + sums[i] > sums[i + 1] then
      admissions = false
      break
    end
  end
  for k = 1, admissions and #keys or 0 do
    changed[k] = meters[sums[3 * k - 1]]
    changed[k].add(k, now, sums[3 * k])
  end
end
admissions = admissions or apply_groups()

-- Setting an expiry costs half as much again as the write, so a key gets some seconds to spare and
-- keeps its expiry while they last. Formatting a number is slow too, so each is done once.
local lifetimes, this_second = {}, floor(now / 1000000)
for k = 1, #keys do
  local meter = changed[k]
  if meter then
    local expiry, older, last = meter.expiry(k)
    local needed, second = expiry / 1000000 + grace, expires[k]
    if needed > second then
      second = floor(needed > this_second and needed or this_second) + SPARE_SECONDS
      if second > LAST_SECOND then second = LAST_SECOND end
      local lifetime = lifetimes[second] or string.format('%d', second - this_second)
      lifetimes[second] = lifetime
      local record = pack('<dddI4', A[k], B[k], C[k], second)
      call('SET', keys[k], last and record .. older .. last or record, 'EX', lifetime)
    elseif last then
      call('SET', keys[k], pack('<dddI4', A[k], B[k], C[k], second) .. older .. last, 'KEEPTTL')
    else
      call('SETRANGE', keys[k], '0', pack('<ddd', A[k], B[k], C[k]))
    end
  end
end
reply[1] = pack('<dd', now, admissions) .. table.concat(heads)
return reply
