-- Change items by hand, keeping the shard's index and moments right, and record the edit.
--
-- ARGV[1]  scripts.py's pack_model
-- ARGV[2]  JSON of edits.py's Edit, whose entries are those of the items in KEYS
-- ARGV[3]  new: record what it changes, with its time and the offsets that it follows
--          replay: apply it as it was recorded, unless the shard has it
--          repeat: likewise, but even if the shard has it
--
-- Reply    nil if the shard has another model; else { items changed, damaged keys }

local model, edit, mode = cmsgpack.unpack(ARGV[1]), cjson.decode(ARGV[2]), ARGV[3]
check_shard()
if call('HGET', state_key, 'model') ~= model.fingerprint then return nil end
if mode ~= 'repeat' and call('HEXISTS', edits_key, edit.id) == 1 then return { 0, {} } end

-- Each gives whether the entry belongs in the record.
local actions = {}

local function plan_indexing(entry)
  plan_presence(entries_key, 'zset')
  plan({ 'ZADD', entries_key, 0, entry })
end

function actions.retire(key, entry)
  plan({ 'HSET', key, 'retired', 1 })
  plan({ 'ZADD', retired_key, 0, entry })
  plan_indexing(entry)
  return true
end

function actions.restore(key, entry, item)
  if not item.retired then return false end
  if not (item.ts or item.prior) then plan({ 'ZREM', entries_key, entry }) end
  plan({ 'HDEL', key, 'retired' })
  plan({ 'ZREM', retired_key, entry })
  return true
end

function actions.add_rule(_, entry)
  plan({ 'ZADD', retired_key, 0, entry })
  return true
end

function actions.drop_rule(_, entry)
  plan({ 'ZREM', retired_key, entry })
  return true
end

function actions.delete(key, entry, item)
  add_to_moments(model, item, -1)
  if item.cells then count_cells(-item.cells) end
  plan({ 'ZREM', entries_key, entry })
  plan({ 'ZREM', retired_key, entry })
  plan({ 'HDEL', held_key, entry })
  plan({ 'DEL', key })
  return call('EXISTS', key) == 1 or call('ZSCORE', entries_key, entry)
end

-- A retired item stays, or its next event would bring it back into choices.
function actions.prune(key, entry, item)
  local idle = item.ts and item.ts < edit.before_ms and not item.retired
  return (idle or mode ~= 'new') and actions.delete(key, entry, item)
end

-- The evidence that an item already has is kept, on top of its new prior.
function actions.seed(key, entry, item)
  local prior, command = edit.priors[entry], { 'HSET', key }
  if item.prior == prior and item.seeded == edit.seeded_ms then return true end
  if item.ts then
    local hits, misses = evidence_of(model, item)
    item.prior, item.seeded = prior, edit.seeded_ms
    local alpha, beta = prior_left(model, item)
    add_pair(command, 'alpha', alpha + max(hits, 0))
    add_pair(command, 'beta', beta + max(misses, 0))
  end
  add_pair(command, 'prior', prior)
  plan(command)
  plan(edit.seeded_ms and { 'HSET', key, 'seeded', edit.seeded_ms } or { 'HDEL', key, 'seeded' })
  plan_indexing(entry)
  return true
end

local function offsets()
  local state, found = call('HGETALL', state_key), {}
  for i = 1, #state, 2 do
    local partition = state[i]:match('^offset:(.*)')
    if partition then found[partition] = state[i + 1] end
  end
  return found
end

local function plan_record(changed)
  local last_ms, text = tonumber(call('HGET', state_key, 'edited')) or 0, ARGV[2]
  if mode == 'new' then -- a shard's edits keep their order, whatever their authors' clocks say
    edit.entries, edit.at_ms = changed, max(edit.at_ms, last_ms + 1)
    if edit.action == 'delete' or edit.action == 'prune' then edit.offsets = offsets() end
    text = cjson.encode(edit)
  end
  plan_presence(edits_key, 'hash')
  plan({ 'HSET', edits_key, edit.id, text })
  plan({ 'HSET', state_key, 'edited', max(edit.at_ms, last_ms) })
end

local changed, damaged = {}, {}
for index = FIRST_ITEM, #KEYS do
  local key, entry = KEYS[index], entry_of(KEYS[index])
  local item = read_item(key)
  if not item and edit.action ~= 'delete' then
    damaged[#damaged + 1] = key
  elseif actions[edit.action](key, entry, item or {}) then
    changed[#changed + 1] = entry
  end
end

if #changed > 0 or mode ~= 'new' then
  plan_record(changed)
  plan_moments()
  plan_cell_count()
  plan_change(edit.action:find('rule') and 'rule' or 'edit', #KEYS)
  write_planned()
  if call('EXISTS', entries_key) == 0 then call('HDEL', state_key, note_of(entries_key)) end
end
return { #changed, damaged }
