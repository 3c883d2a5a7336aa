#!lua
-- Applies a batch of operations. It does what store/apply.rs and store/meter/ do, under the same
-- names, and those explain the arithmetic. It returns the records as it found them, and the replica
-- works out the readings from those (see reply.rs).
--
-- Redis runs this on one thread for all replicas, so it is written for speed: records are held in
-- parallel arrays by the index `k` of their key, and nothing is made that a batch does not need.
--
-- ARGV, as batch.rs and encode.rs pack it:
--   1  the time to impose or 0, the deadline for checks, and the seconds that a key is kept longer
--   2  the meters
--   3  the terms: charges without their keys
--   4  the operations: a number of charges, a claim or 0, and then a key and terms for each charge
--   5  the claims
--   6  if all charges only add: the number of operations, and a meter, sum and ceiling for each key
--   7  a byte for each key, which is 1 if its record is a log

local keys, call, pack, unpack_from, sub = KEYS, redis.call, struct.pack, struct.unpack, string.sub
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

local MAX_AMOUNT = 999999999999999
local MAX_USED = 4 * MAX_AMOUNT
local HEAD_BYTES, SLICE_BYTES = 28, 16
local BLANK = string.rep('\0', HEAD_BYTES)

local now, deadline, grace_seconds = unpack_from('<ddd', ARGV[1])
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1000000 + time[2]
end
local is_late = now > deadline

---------------------------------------------------------------------------------------------------
-- Read the records. Each is three numbers, A, B and C, then the second at which its key expires,
-- and for a log its slices. Each meter below says what its numbers mean.

local stored = call('MGET', unpack(keys))
local A, B, C, expires = {}, {}, {}, {}
-- The meter that changed each record, or false. A damaged record is never changed.
local changed, damaged = {}, nil
-- Lua joins strings byte by byte, so a long record goes into the reply by itself.
local LONGEST_JOINED = 92
local reply, joined = { '' }, {}

local is_log = { string.byte(ARGV[7], 1, -1) }
for k = 1, #keys do
  local record = stored[k]
  if record then
    local size, is_sound = #record, false
    if size >= HEAD_BYTES then
      local a, b, c, second = unpack_from('<dddI4', record)
      -- The two sides are equal only for a whole number from 0 to below 2^53.
      is_sound = a % 2 ^ 53 == a - a % 1 and b % 2 ^ 53 == b - b % 1 and c % 2 ^ 53 == c - c % 1
        and (is_log[k] == 1 and size == HEAD_BYTES + b and b % SLICE_BYTES == 0
          or is_log[k] == 0 and size == HEAD_BYTES)
      A[k], B[k], C[k], expires[k] = a, b, c, second
    end
    if not is_sound then
      damaged = damaged or {}
      damaged[k], record = true, pack('<dddI4', -1, 0, 0, 0)
    elseif size > LONGEST_JOINED then
      reply[#reply + 1], record = record, sub(record, 1, HEAD_BYTES)
    end
  else
    stored[k], record, A[k], B[k], C[k], expires[k] = BLANK, BLANK, 0, 0, 0, 0
  end
  joined[k], changed[k] = record, false
end

---------------------------------------------------------------------------------------------------
-- The meters. Each is a table of the functions of `Count` in store/meter/count.rs. `used` also
-- brings the record up to now, so it is always called first. One without `still_counts`, `used_at`,
-- `add_at` or `take_back` does not remember when its amounts came.

local function add_to_b(k, amount)
  local sum = B[k] + amount
  B[k] = sum < MAX_USED and sum or MAX_USED
end

-- A: drained until. B: level. C: progress of the next unit.
local function bucket(count, period)
  local meter = { add = add_to_b }
  function meter.used(k)
    local level, progress, elapsed = B[k], C[k], now - A[k]
    if progress >= period then progress = period - 1 end
    if elapsed > 0 then
      local total = elapsed * count + progress
      if total / period >= level then
        level, progress = 0, 0
      else
        local drained = floor(total / period)
        level = level - drained
        progress = max(0, min(total - drained * period, period - 1))
      end
      A[k], B[k] = now, level
    end
    C[k] = progress
    return level
  end
  function meter.refund(k, amount)
    B[k] = max(0, B[k] - amount)
    if B[k] == 0 then C[k] = 0 end
  end
  function meter.expiry(k) return A[k] + B[k] * period / count end
  return meter
end

-- A: end of the period. B: its count. C: the count of the one before, which is kept for `kept_for`.
local function window(start, length, is_weighted, kept_for)
  local stop, half = start + length, ceil(length / 2)
  local meter = { add = add_to_b }
  function meter.used(k)
    local stored_end = A[k]
    if stored_end ~= stop then
      if stored_end < start + half then
        local is_kept = kept_for > 0 and stored_end + half > start
        A[k], B[k], C[k] = stop, 0, is_kept and B[k] or 0
      elseif stored_end < stop + half then
        A[k] = stop
      end
    end
    if is_weighted then return B[k] + ceil(C[k] * min(A[k] - now, length) / length) end
    return B[k]
  end
  function meter.refund(k, amount)
    if is_weighted then C[k] = max(0, C[k] - max(0, amount - B[k])) end
    B[k] = max(0, B[k] - amount)
  end
  -- The array that holds the count of an earlier time: B, C or none.
  local function counts_at(k, at)
    if at + length >= A[k] then return B end
    if kept_for > 0 and at + 2 * length >= A[k] then return C end
  end
  function meter.still_counts(k, at)
    if is_weighted then return at + length > now end
    return counts_at(k, at) ~= nil
  end
  function meter.used_at(k, at)
    local counts = counts_at(k, at)
    return counts and counts[k] or 0
  end
  function meter.add_at(k, amount, at)
    local counts = counts_at(k, at)
    if counts then counts[k] = max(0, min(counts[k] + amount, MAX_USED)) end
  end
  function meter.take_back(k, amount, at) meter.add_at(k, -amount, at) end
  function meter.expiry(k) return A[k] + kept_for end
  return meter
end

-- A: total. B: bytes of slices, each a time and a count.
--
-- Strings cannot be changed in place, so slices are copied as rarely as can be. `slices[k]` is the
-- string that holds them, `first[k]` the position in it of the oldest that has not left, and
-- `fresh[k]` what this batch has added and not yet written into it.
local slices, first, fresh = {}, {}, {}
local function log(length, exact_slices)
  local step = max(1, floor(length / 60))
  local meter = { is_slots = exact_slices > 0 }
  -- Replaces the slice at a position, or removes it if its count is 0.
  local function put(k, position, at, count)
    local all, slice = slices[k], count > 0 and pack('<dd', at, count) or ''
    slices[k] = sub(all, first[k], position - 1) .. slice .. sub(all, position + SLICE_BYTES)
    first[k] = 1
  end
  -- The position, time and count that the last slice has once an amount is appended.
  local function appended(k, amount, at)
    local stop = #slices[k] + 1
    if stop > first[k] then
      local last, count = unpack_from('<dd', slices[k], stop - SLICE_BYTES)
      local is_crowded = stop - first[k] >= exact_slices * SLICE_BYTES
      if last >= at or (is_crowded and last - last % step == at - at % step) then
        return stop - SLICE_BYTES, max(last, at), count + amount
      end
    end
    return stop, at, amount
  end
  local function write_fresh(k)
    if fresh[k] then put(k, appended(k, fresh[k], now)) end
    fresh[k] = nil
    return slices[k]
  end
  local function grow(k, amount)
    amount = min(amount, MAX_USED - A[k])
    A[k] = A[k] + amount
    return amount
  end
  local function take(k, position, amount)
    local at, count = unpack_from('<dd', slices[k], position)
    local taken = min(amount, count)
    A[k] = A[k] - taken
    put(k, position, at, count - taken)
    return taken
  end
  -- The position of the first slice at or after a time.
  local function position_for(k, at)
    local all = write_fresh(k)
    local low, high = 0, (#all + 1 - first[k]) / SLICE_BYTES
    while low < high do
      local middle = floor((low + high) / 2)
      if unpack_from('<d', all, first[k] + middle * SLICE_BYTES) < at then low = middle + 1 else high = middle end
    end
    return first[k] + low * SLICE_BYTES
  end
  function meter.used(k)
    local all, position = slices[k] or stored[k], first[k] or HEAD_BYTES + 1
    while position < #all do
      local at, count = unpack_from('<dd', all, position)
      if at + length > now then break end
      A[k] = A[k] - count
      position = position + SLICE_BYTES
    end
    slices[k], first[k] = all, position
    return A[k]
  end
  function meter.add(k, amount)
    amount = grow(k, amount)
    if amount > 0 then fresh[k] = (fresh[k] or 0) + amount end
  end
  function meter.refund(k, amount)
    while amount > 0 and #write_fresh(k) > first[k] do
      amount = amount - take(k, #slices[k] - SLICE_BYTES + 1, amount)
    end
  end
  function meter.still_counts(_, at) return at + length > now end
  function meter.add_at(k, amount, at)
    if at + length <= now then return end
    local position = position_for(k, at)
    amount = grow(k, amount)
    if position < #slices[k] then
      local later, count = unpack_from('<dd', slices[k], position)
      put(k, position, later, count + amount)
    elseif amount > 0 then
      put(k, appended(k, amount, at))
    end
  end
  function meter.take_back(k, amount, at)
    if at + length <= now then return end
    local position = position_for(k, at)
    if position < #slices[k] and unpack_from('<d', slices[k], position) < at + step then
      take(k, position, amount)
    end
  end
  -- Also sets B, and returns the slices to write: all but the last, and the last.
  function meter.expiry(k)
    if #slices[k] < first[k] and not fresh[k] then
      B[k] = 0
      return now, '', ''
    end
    local position, at, count = appended(k, fresh[k] or 0, fresh[k] and now or 0)
    B[k] = position + SLICE_BYTES - first[k]
    return at + length, sub(slices[k], first[k], position - 1), pack('<dd', at, count)
  end
  return meter
end

-- A: lapses at. B: value.
local function mark(length)
  local meter = {}
  function meter.used(k)
    if A[k] <= now then B[k] = 0 end
    return B[k]
  end
  function meter.add(k, amount) A[k], B[k] = now + length, min(B[k] + amount, MAX_USED) end
  function meter.refund(k, amount) B[k] = max(0, B[k] - amount) end
  function meter.expiry(k) return A[k] end
  return meter
end

local function calendar(last_start, this_start, next_start, next_end)
  local start, length = last_start, this_start - last_start
  if now >= next_start then
    length = next_end - next_start
    start = now - (now - next_start) % length
  elseif now >= this_start then
    start, length = this_start, next_start - this_start
  end
  return window(start, length, false, length + length / 8)
end

-- The codes and the figures are those of `put_meter` in encode.rs.
local function new_meter(code, p1, p2, p3, p4)
  if code == 1 then return bucket(p1, p2) end
  if code == 2 then return window(now - now % p1, p1, false, 0) end
  if code == 3 then return window(now - now % p1, p1, true, p1) end
  if code == 4 then return calendar(p1, p2, p3, p4) end
  if code == 5 then return log(p1, 0) end
  if code == 6 then return log(p1, 64) end
  return mark(p1)
end

local meters = {}
for n = 1, #ARGV[2] / 33 do meters[n] = new_meter(unpack_from('<Bdddd', ARGV[2], n * 33 - 32)) end

---------------------------------------------------------------------------------------------------
-- The short way, which most batches take. If every key's sum fits, every operation is admitted.
-- Returns their number, or nothing if the operations must be applied one by one.

local function apply_sums()
  if #ARGV[6] == 0 or is_late or damaged then return end
  local sums = { unpack_from('<H' .. string.rep('Hdd', #keys), ARGV[6]) }
  for k = 1, #keys do
    local i = 3 * k
    if meters[sums[i - 1]].used(k) + sums[i] > sums[i + 1] then return end
  end
  for k = 1, #keys do
    local meter = meters[sums[3 * k - 1]]
    meter.add(k, sums[3 * k])
    changed[k] = meter
  end
  return sums[1]
end

---------------------------------------------------------------------------------------------------
-- The long way. Returns how many operations were admitted. Its helpers are inside it, because Lua
-- makes a function anew each time that the script reaches its definition.

local function apply_operations()
  -- The actions up to BLOCK do nothing but add.
  local ENFORCE, ADD_IF_FITS, SAMPLE, FOLLOW, BLOCK, READ = 1, 3, 4, 5, 6, 7
  local REFUND, TAKE_BACK, TOP_UP, BACKFILL, RENEW, REPLACE = 8, 9, 10, 11, 12, 13
  local EARNED, SPLIT, WEIGHTED, OTHERWISE, TIERED, OVERAGE, ONLY_IF, RAISED = 1, 2, 3, 4, 5, 6, 7, 8

  local all_terms, position = {}, 1
  while position < #ARGV[3] do
    local meter, action, argument, amount, ceiling, max_debt, code, after = unpack_from('<HBddddB', ARGV[3], position)
    -- `put_formula` in encode.rs says which charges and figures each formula has in these places.
    local formula = false
    if code > 0 then
      formula = { code = code }
      formula.other, formula.second, formula.third, formula.figure, formula.second_figure, after =
        unpack_from('<HHHdd', ARGV[3], after)
    end
    all_terms[#all_terms + 1] = {
      meter = meters[meter], action = action, argument = argument, amount = amount, ceiling = ceiling,
      max_debt = max_debt >= 0 and max_debt, formula = formula,
    }
    position = after
  end

  -- For each charge of the operation at hand, by its number `n`, as it was judged.
  local used, fits, amounts, ceilings = {}, {}, {}, {}

  local function amount_and_ceiling(terms)
    local formula, amount, ceiling = terms.formula, terms.amount, terms.ceiling
    local code, other, figure = formula.code, formula.other, formula.figure
    if code == EARNED then
      ceiling = max(ceiling, min(figure * (used[other] - formula.second_figure), MAX_AMOUNT))
    elseif code == SPLIT then
      ceiling = ceil(ceiling / max(2, used[other]))
    elseif code == WEIGHTED then
      local factor = max(1, used[other])
      amount = min(amount * factor, MAX_AMOUNT)
      ceiling = max(ceiling, min(figure * factor, MAX_AMOUNT))
    elseif code == OTHERWISE then
      if not fits[other] then ceiling = figure end
    elseif code == TIERED then
      if fits[other] then return amount, MAX_AMOUNT end
      ceiling = max(ceiling - max(figure, used[formula.second]), amount, 1)
      if not fits[formula.third] then ceiling = max(ceiling - formula.second_figure, amount, 1) end
    elseif code == ONLY_IF then
      if not fits[other] then amount = 0 end
    elseif code == RAISED then
      ceiling = min(ceilings[other] + used[formula.second], MAX_AMOUNT)
    end
    return amount, ceiling
  end

  local function still_counts(meter, k, at) return not meter.still_counts or meter.still_counts(k, at) end

  -- `counted` are the terms of the charge whose overage this is, and `k` is that charge's key.
  local function overage(terms, counted, k, base_time)
    local meter, action, at = counted.meter, counted.action, base_time + counted.argument
    local has_time = action >= TAKE_BACK and action <= RENEW
    local is_at_its_time = has_time and (action ~= TOP_UP or still_counts(meter, k, at))
    local top = is_at_its_time and meter.used_at and meter.used_at(k, at) or meter.used(k)
    if terms.action == REFUND or terms.action == TAKE_BACK then top = top + terms.amount end
    return max(0, min(terms.amount, top - terms.formula.figure))
  end

  -- Ledgers and leases expire as marks do. A ledger's B and C are its bits, and a lease's B is the
  -- time of the last renewal.
  local claim_meter
  local function read_claim(number) return unpack_from('<HHBBdddd', ARGV[5], number * 38 - 37) end

  -- Follows the table in claim.rs. Unless the claim is refused, it returns the operation's base time,
  -- when the ticket was last renewed, and whether its life is over.
  local function redeem(ledger, lease, bit, is_renewal, issued, life, max_age, keep_for)
    if ledger == 0 then return issued, 0, false end
    local renewed = A[lease] > now and B[lease] or 0
    local life_start = max(renewed, issued)
    if now >= life_start + max_age then return end
    local words, value = bit < 48 and B or C, 2 ^ (bit % 48)
    if floor(words[ledger] / value) % 2 == 1 then return end

    local latest, k = max(now, life_start), ledger
    if is_renewal == 1 then
      k = lease
      B[lease] = latest
    else
      words[ledger] = words[ledger] + value
    end
    claim_meter = claim_meter or mark(0)
    A[k], changed[k] = max(A[k], latest + keep_for), claim_meter
    return issued, renewed, now >= life_start + life
  end

  -- Carries out the actions that do more than add.
  local function correct(k, terms, amount, added, at)
    local meter, action = terms.meter, terms.action
    if action == REFUND then
      meter.refund(k, amount)
    elseif action == TOP_UP or action == BACKFILL then
      local add = (action == BACKFILL or still_counts(meter, k, at)) and meter.add_at or meter.add
      add(k, added, at)
    else
      local take_back = meter.take_back or meter.refund
      take_back(k, amount, at)
      if action == RENEW then meter.add(k, amount) end
    end
  end

  local words = { unpack_from('<' .. string.rep('H', #ARGV[4] / 2), ARGV[4]) }

  -- In these three, charge `n` has its key in words[start + 2n] and its terms in the word after.
  local function is_damaged(start)
    for n = 1, words[start] do
      if damaged[words[start + 2 * n]] then return true end
    end
    if words[start + 1] == 0 then return false end
    local ledger, lease = read_claim(words[start + 1])
    return damaged[ledger] or damaged[lease]
  end

  -- Returns whether no charge would refuse a check.
  local function judge(start)
    local passes = true
    for n = 1, words[start] do
      local terms = all_terms[words[start + 2 * n + 1]]
      local amount, ceiling = terms.amount, terms.ceiling
      if terms.formula then amount, ceiling = amount_and_ceiling(terms) end
      local count = terms.meter.used(words[start + 2 * n])
      local fit = count + (amount > 0 and amount or 1) <= ceiling
      if not fit and (terms.action == ENFORCE or terms.action == BLOCK) then passes = false end
      used[n], fits[n], amounts[n], ceilings[n] = count, fit, amount, ceiling
    end
    return passes
  end

  local function carry_out(start, admitted, base_time, renewed, is_past_life)
    for n = 1, words[start] do
      local k, terms = words[start + 2 * n], all_terms[words[start + 2 * n + 1]]
      local action, amount, is_due = terms.action, amounts[n], admitted
      if terms.formula and terms.formula.code == OVERAGE then
        local other = start + 2 * terms.formula.other
        amount = overage(terms, all_terms[words[other + 1]], words[other], base_time)
      end
      if action >= ADD_IF_FITS then
        if action == ADD_IF_FITS then is_due = admitted and fits[n]
        elseif action == SAMPLE then is_due = fits[n]
        elseif action == FOLLOW then is_due = fits[terms.argument]
        elseif action == BLOCK then is_due = fits[n] and not fits[terms.argument]
        elseif action == READ then is_due = false
        elseif action == REFUND or action == TAKE_BACK then is_due = admitted and not is_past_life
        end
      end
      if is_due and (amount > 0 or action == REPLACE) then
        local meter, added = terms.meter, amount
        if action == REPLACE then
          A[k], B[k], C[k], slices[k], first[k], fresh[k] = 0, 0, 0, '', 1, nil
          meter.used(k)
        end
        if terms.max_debt then added = max(0, min(amount, ceilings[n] + terms.max_debt - meter.used(k))) end
        if action <= BLOCK or action == REPLACE then
          meter.add(k, added)
        else
          local at = base_time + terms.argument
          correct(k, terms, amount, added, meter.is_slots and max(at, renewed) or at)
        end
        changed[k] = meter
      end
    end
  end

  -- `words` ends with the position that `unpack_from` returns after the last value.
  local admissions, start = 0, 1
  while start < #words do
    local claim = words[start + 1]
    -- The callers of a late check have had their answer, but a finish is good at any time.
    local is_skipped = (claim == 0 and is_late) or (damaged and is_damaged(start))
    if not is_skipped then
      local admitted = judge(start)
      if claim == 0 then
        carry_out(start, admitted, 0, 0, false)
      else
        local base_time, renewed, is_past_life = redeem(read_claim(claim))
        admitted = base_time ~= nil
        if admitted then carry_out(start, true, base_time, renewed, is_past_life) end
      end
      if admitted then admissions = admissions + 1 end
    end
    start = start + 2 + 2 * words[start]
  end
  return admissions
end

local admissions = apply_sums() or apply_operations()

---------------------------------------------------------------------------------------------------
-- Write the records that changed. Setting an expiry costs half as much again as the write, so a key
-- gets some seconds to spare and keeps its expiry while they last. Formatting a number is slow too,
-- so each lifetime is formatted once.

local SPARE_SECONDS, LAST_SECOND = 10, 2 ^ 32 - 1
local lifetimes, this_second = {}, floor(now / 1000000)
for k = 1, #keys do
  local meter = changed[k]
  if meter then
    local expiry, older_slices, last_slice = meter.expiry(k)
    local needed, second = expiry / 1000000 + grace_seconds, expires[k]
    if needed > second then
      second = floor(needed > this_second and needed or this_second) + SPARE_SECONDS
      if second > LAST_SECOND then second = LAST_SECOND end
      local lifetime = lifetimes[second] or string.format('%d', second - this_second)
      lifetimes[second] = lifetime
      local head = pack('<dddI4', A[k], B[k], C[k], second)
      call('SET', keys[k], last_slice and head .. older_slices .. last_slice or head, 'EX', lifetime)
    elseif last_slice then
      call('SET', keys[k], pack('<dddI4', A[k], B[k], C[k], second) .. older_slices .. last_slice, 'KEEPTTL')
    else
      call('SETRANGE', keys[k], '0', pack('<ddd', A[k], B[k], C[k]))
    end
  end
end

reply[1] = pack('<dd', now, admissions) .. table.concat(joined)
return reply
