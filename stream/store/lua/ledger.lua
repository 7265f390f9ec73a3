-- A ledger: a map from an id's digest to an amount, packed into the fields of one hash.
--
-- Field `n` is a bucket: records of an 8-byte digest, the second at which it came and its amount,
-- oldest first. Buckets split one at a time as the ledger grows (linear hashing). The fields
-- `ids` and `buckets` count those, and `forgotten` is the second before which ids may be gone.
--
-- Lua hashes every byte of every string, so buckets are small, and impressions keep no amount.

local IDS_PER_BUCKET, AMOUNT_AT = 10, 12
local CLAIM, CLAIM_BYTES, ABSENT = '<c8dd', 24, -1
local struct_pack, struct_unpack = struct.pack, struct.unpack

-- `changed` has the new text of each bucket that is to be written.
local function open_ledger(key)
  plan_presence(key, 'hash')
  local ids, buckets = unpack(call('HMGET', key, 'ids', 'buckets'))
  return {
    key = key, ids = tonumber(ids) or 0, buckets = tonumber(buckets) or 1, changed = {},
    record_bytes = key == impression_ids_key and AMOUNT_AT or AMOUNT_AT + 8,
  }
end

local function power_of_two_from(number)
  local _, exponent = math.frexp(number - 1)
  return math.ldexp(1, exponent)
end

local function split_bucket(ledger)
  local new, changed, size = ledger.buckets, ledger.changed, ledger.record_bytes
  local span = power_of_two_from(new + 1)
  local old = new - span / 2
  local text, staying, moving = changed[old] or call('HGET', ledger.key, old) or '', {}, {}
  -- Neighbours that go the same way are cut out together.
  local side, first = staying, 1
  for at = 1, #text, size do
    local own = struct_unpack('<I4', text, at) % span == new and moving or staying
    if own ~= side then side[#side + 1], side, first = sub(text, first, at - 1), own, at end
  end
  side[#side + 1] = sub(text, first)
  changed[old], changed[new] = table.concat(staying), table.concat(moving)
  ledger.buckets = new + 1
end

local function grow(ledger, ids)
  while ledger.buckets < ids / IDS_PER_BUCKET do split_bucket(ledger) end
end

-- Each claim is a digest, the amount that it is expected to have and its new amount. Gives the
-- digest and the true amount of those that differ; and the others, as `make_claims` takes them.
local function check_claims(ledger, claims)
  local count, changed, numbers = #claims / CLAIM_BYTES, ledger.changed, {}
  grow(ledger, count) -- a young ledger's few buckets would get long
  local buckets = ledger.buckets
  local span, has_amounts = power_of_two_from(buckets), ledger.record_bytes > AMOUNT_AT
  for i = 1, count do
    local number = struct_unpack('<I4', claims, (i - 1) * CLAIM_BYTES + 1) % span
    numbers[i] = number < buckets and number or number - span / 2
  end

  local texts, digests, amounts, surprises = read_fields(ledger.key, numbers), {}, {}, {}
  for i = 1, count do
    local digest, expected, amount = struct_unpack(CLAIM, claims, (i - 1) * CLAIM_BYTES + 1)
    local text = changed[numbers[i]] or texts[i]
    local at, stored = text and find(text, digest, 1, true), ABSENT
    if at then stored = has_amounts and struct_unpack('<d', text, at + AMOUNT_AT) or 0 end
    if stored ~= expected then surprises[#surprises + 1] = struct_pack('<c8d', digest, stored) end
    digests[i], amounts[i] = digest, stored == expected and amount ~= stored and amount
    if amounts[i] and at then -- its old record goes
      changed[numbers[i]] = sub(text, 1, at - 1) .. sub(text, at + ledger.record_bytes)
      ledger.ids = ledger.ids - 1
    end
  end
  return table.concat(surprises), { numbers, texts, digests, amounts }
end

local function make_claims(ledger, checked, second)
  local numbers, texts, digests, amounts = unpack(checked)
  local changed, ids, has_amounts = ledger.changed, ledger.ids, ledger.record_bytes > AMOUNT_AT
  local time = struct_pack('<I4', second)
  for i = 1, #numbers do
    if amounts[i] then
      local rest = has_amounts and struct_pack('<I4d', second, amounts[i]) or time
      local number = numbers[i]
      changed[number], ids = (changed[number] or texts[i] or '') .. digests[i] .. rest, ids + 1
    end
  end
  ledger.ids = ids
  grow(ledger, ids)
end

local function plan_ledger(ledger)
  local fields, count, emptied = { 'ids', ledger.ids, 'buckets', ledger.buckets }, 4, {}
  for number, text in pairs(ledger.changed) do
    if text == '' then
      emptied[#emptied + 1] = number
    else
      fields[count + 1], fields[count + 2], count = number, text, count + 2
    end
  end
  plan_in_batches('HSET', ledger.key, fields)
  plan_in_batches('HDEL', ledger.key, emptied)
end
