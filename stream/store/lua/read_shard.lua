-- Read a shard's state at one instant.
--
-- ARGV[1]  the stamp of an earlier reply. If it still holds, the offsets and clocks are left out
--
-- Reply  { a stamp, the state's fields and values, items, edits, entries of damaged items,
--          the ids, buckets and forgotten of the ledger of impressions, and of that of outcomes,
--          when a key is next due for attribution, and the end of the oldest generation of notes }

check_shard()

local stamp, state = call('HGET', state_key, 'stamp'), {}
stamp = stamp and stamp .. ' ' .. call('HLEN', state_key) or ''
if stamp == '' or stamp ~= ARGV[1] then
  state = call('HGETALL', state_key)
else
  local names = { 'model', 'format', 'newest', 'edited', 'saved', 'cells' }
  for i, value in ipairs(read_fields(state_key, names)) do
    if value then add_pair(state, names[i], value) end
  end
end

return {
  stamp, state, call('ZCARD', entries_key), call('HLEN', edits_key),
  call('HKEYS', held_key),
  call('HMGET', impression_ids_key, 'ids', 'buckets', 'forgotten'),
  call('HMGET', outcome_ids_key, 'ids', 'buckets', 'forgotten'),
  call('ZRANGE', due_key, 0, 0, 'WITHSCORES')[2] or 'inf',
  call('ZRANGE', generations_key, 0, 0)[1] or 'inf',
}
