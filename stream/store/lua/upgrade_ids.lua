-- Move the oldest ids of format 1's ledger, a sorted set, into the ledgers of format 2.
--
-- KEYS[FIRST_ITEM]  that sorted set
--
-- Reply  how many ids it still has
--
-- Format 1 kept neither an id's kind nor its amount. So each goes into both ledgers, with an
-- amount that leaves no room for more of the same conversion, as format 1 left none.

local old_key = KEYS[FIRST_ITEM]
local found = call('ZRANGE', old_key, 0, 999, 'WITHSCORES')
if #found == 0 then return 0 end

local claims = {}
for i = 1, #found, 2 do claims[#claims + 1] = struct_pack(CLAIM, found[i], ABSENT, huge) end
local oldest_s, newest_s = floor(found[2] / 1000), floor(found[#found] / 1000)

for _, key in ipairs({ impression_ids_key, outcome_ids_key }) do
  local ledger = open_ledger(key)
  make_claims(ledger, select(2, check_claims(ledger, table.concat(claims))), newest_s)
  plan_ledger(ledger)
  plan({ 'HSETNX', key, 'forgotten', oldest_s })
end
plan({ 'ZREMRANGEBYRANK', old_key, 0, #claims - 1 })
write_planned()
return call('ZCARD', old_key)
