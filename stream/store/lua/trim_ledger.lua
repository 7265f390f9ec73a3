-- Forget the old ids in some of a ledger's buckets.
--
-- ARGV[1]  the ledger: impression or outcome
-- ARGV[2]  the second before which ids go
-- ARGV[3], ARGV[4]  the first bucket, and the one after the last

local before_s, numbers = tonumber(ARGV[2]), {}
local ledger = open_ledger(ARGV[1] == 'impression' and impression_ids_key or outcome_ids_key)
for number = tonumber(ARGV[3]), tonumber(ARGV[4]) - 1 do numbers[#numbers + 1] = number end

local ids = ledger.ids
for i, text in ipairs(read_fields(ledger.key, numbers)) do
  local at = 1
  while text and at < #text and struct_unpack('<I4', text, at + 8) < before_s do
    at, ledger.ids = at + ledger.record_bytes, ledger.ids - 1
  end
  if at > 1 then ledger.changed[numbers[i]] = text:sub(at) end
end

if ledger.ids < ids then
  local forgotten = tonumber(call('HGET', ledger.key, 'forgotten')) or 0
  plan({ 'HSET', ledger.key, 'forgotten', max(forgotten, before_s) })
  plan_ledger(ledger)
  write_planned()
end
return ids - ledger.ids
