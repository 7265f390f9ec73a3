-- What every script starts with: a shard's own keys, and writes that wait.
--
-- scripts.py declares a local for each field of keys.ShardKeys, such as state_key, and FIRST_ITEM,
-- the index in KEYS at which the items begin. docs/redis.md says what each key holds.

local ENTRY_START = state_key:find('state:%d+$') -- all of a shard's keys have one prefix
local BATCH = 4000 -- values in one command; unpack() fails at 8,000
local call, tonumber, unpack = redis.call, tonumber, unpack
local byte, find, sub = string.byte, string.find, string.sub
local exp, floor, min, max, huge = math.exp, math.floor, math.min, math.max, math.huge

local function stop(message, ...)
  error(redis.error_reply(message:format(...)))
end

-- The entry that an item's key names. A leading % marks one that keys.py has percent-encoded.
local function entry_of(key)
  if byte(key, ENTRY_START) ~= 37 then return sub(key, ENTRY_START) end
  local function decoded(hex) return string.char(tonumber(hex, 16)) end
  return (key:sub(ENTRY_START + 1):gsub('%%(%x%x)', decoded))
end

local function add_pair(list, first, second)
  local n = #list
  list[n + 1], list[n + 2] = first, second
end

-- The values of any number of a hash's fields, or with ZMSCORE of a sorted set's members.
local function read_fields(key, fields, verb)
  verb = verb or 'HMGET'
  if #fields == 0 then return {} end
  if #fields <= BATCH then return call(verb, key, unpack(fields)) end
  local values = {}
  for first = 1, #fields, BATCH do
    local found = call(verb, key, unpack(fields, first, min(first + BATCH - 1, #fields)))
    for i = 1, #found do values[first + i - 1] = found[i] end
  end
  return values
end

-- A script that fails keeps its earlier writes. So writes are planned, and made only once
-- everything has been read, computed and found to be permitted.
local planned, planned_count = {}, 0

local function plan(command)
  planned_count = planned_count + 1
  planned[planned_count] = command
end

local function plan_in_batches(verb, key, values)
  for first = 1, #values, BATCH do
    plan({ verb, key, unpack(values, first, min(first + BATCH - 1, #values)) })
  end
end

local function write_planned()
  local permitted = {}
  for i = 1, planned_count do
    local verb = planned[i][1]
    if not permitted[verb] then
      permitted[verb] = redis.acl_check_cmd(unpack(planned[i]))
        or stop('NOPERM this user may not run %s', verb)
    end
  end
  for i = 1, planned_count do
    call(unpack(planned[i]))
  end
end

-- Gives whether the key exists.
local function check_type(key, wanted)
  local found = call('TYPE', key).ok
  if found ~= wanted and found ~= 'none' then
    stop('DAMAGED %s is a %s, not a %s', key, found, wanted)
  end
  return found == wanted
end

-- The state notes each key whose loss would count events twice or hide items.
local function note_of(key)
  return 'has:' .. key:match('^[^:]+', ENTRY_START)
end

local function check_present(key, wanted)
  local exists = check_type(key, wanted)
  if not exists and call('HEXISTS', state_key, note_of(key)) == 1 then
    stop('DAMAGED %s has been evicted or deleted; restore a snapshot, or rebuild', key)
  end
  return exists
end

-- Before writing to such a key.
local function plan_presence(key, wanted)
  if not check_present(key, wanted) then plan({ 'HSET', state_key, note_of(key), 1 }) end
end

local function check_shard()
  for _, key in ipairs({ state_key, clusters_key, held_key }) do check_type(key, 'hash') end
  check_type(changes_key, 'stream')
  check_type(retired_key, 'zset')
  check_present(entries_key, 'zset')
  for _, key in ipairs({ edits_key, impression_ids_key, outcome_ids_key }) do
    check_present(key, 'hash')
  end
end

-- Tell readers which items this call names. An empty list stands for the whole shard.
local function plan_change(cause, last_item)
  check_type(changes_key, 'stream')
  local entries = {}
  if last_item - FIRST_ITEM < 100 then
    for i = FIRST_ITEM, last_item do entries[#entries + 1] = entry_of(KEYS[i]) end
  end
  local listed = table.concat(entries, '\255')
  plan({ 'XADD', changes_key, 'MAXLEN', '~', 100, '*', cause, #listed <= 2048 and listed or '' })
end
