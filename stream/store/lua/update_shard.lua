-- Apply one slice of a window to one shard: its items, ids, moments and offsets, all or none of them.
--
-- ARGV[1]  scripts.py's pack_model
-- ARGV[2]  MessagePack of writer.py's _Slice, whose columns have a row for each of the first items
-- ARGV[3]  claims on the ledger of impressions; see check_claims
-- ARGV[4]  claims on the ledger of outcomes
-- ARGV[5]  MessagePack of the notes, which a call that is refused need not unpack
--
-- Reply    nil if the model or an offset is not the expected one;
--          { 'ids', the surprises of each ledger } if an id is not as expected; else
--          { 'ok', entries of damaged items, entries of items whose successes are out of bounds,
--            how many new cells found no room, and how many notes }

local model, slice = cmsgpack.unpack(ARGV[1]), cmsgpack.unpack(ARGV[2])
local rate, last_item = model.rate, #KEYS - slice.note_groups

-- Any difference refuses the call: a woken consumer is behind, and a restored Redis is too.
-- Gives the shard's clock, the newest record time that it has seen.
local function plan_offsets()
  local wanted = { 'model', 'newest', 'newest_record', 'edited' }
  for i, partition in ipairs(slice.partitions) do wanted[4 + i] = 'offset:' .. partition end
  local state = read_fields(state_key, wanted)
  if state[1] ~= model.fingerprint then return nil end
  if (tonumber(state[4]) or 0) < slice.edited then return nil end -- edits come back first

  local changes, clock = { 'stamp', slice.stamp }, max(tonumber(state[3]) or 0, slice.clock)
  for i, partition in ipairs(slice.partitions) do
    if (state[4 + i] or '') ~= slice.expected[i] then return nil end
    if slice.offsets[i] ~= slice.expected[i] then
      add_pair(changes, wanted[4 + i], slice.offsets[i])
      add_pair(changes, 'clock:' .. partition, slice.clocks[i])
    end
  end
  if slice.newest > (tonumber(state[2]) or 0) then add_pair(changes, 'newest', slice.newest) end
  if clock ~= tonumber(state[3]) then add_pair(changes, wanted[3], clock) end
  plan_in_batches('HSET', state_key, changes)
  return clock
end

-- Gives the surprises of each ledger, if there are any. Ids are dated by the shard's clock, so that
-- an old record's id still lives a full window.
local function plan_ids(clock)
  local ledgers, checked, surprises = {}, {}, { '', '' }
  for i, key in ipairs({ impression_ids_key, outcome_ids_key }) do
    if ARGV[2 + i] ~= '' then
      ledgers[i] = open_ledger(key)
      surprises[i], checked[i] = check_claims(ledgers[i], ARGV[2 + i])
    end
  end
  if surprises[1] ~= '' or surprises[2] ~= '' then return surprises end
  for i, ledger in pairs(ledgers) do
    make_claims(ledger, checked[i], floor(clock / 1000))
    plan_ledger(ledger)
  end
end

-- Add evidence to an update. The older of the two is decayed, so nothing is ever scaled up.
local function absorb(update, other, hits, misses)
  if other.ts > update.ts then
    local kept = exp(rate * (update.ts - other.ts))
    update.hits, update.misses = update.hits * kept + hits, update.misses * kept + misses
    update.ts = other.ts
  else
    local kept = exp(rate * (other.ts - update.ts))
    update.hits, update.misses = update.hits + hits * kept, update.misses + misses * kept
  end
  if other.since < update.since then update.since = other.since end
  for i = 1, #SUMS do
    local name = SUMS[i]
    if other[name] then update[name] = (update[name] or 0) + other[name] end
  end
end

-- Add to a held update the one that follows it.
local function join(held, update)
  absorb(held, update, update.hits, update.misses)
  for _, name in ipairs(SERIES) do
    if update[name] then
      held[name] = extended(held[name], update[name], name ~= 'delays' and floor(held.ts / 1000))
    end
  end
  for name, cell in pairs(update.cells or {}) do
    held.cells = held.cells or {}
    held.cells[name] = cell_sum(rate, cell, held.cells[name])
  end
  if not held.cluster then held.cluster, held.prior = update.cluster, update.prior end
  return held
end

-- Add an item's evidence to its update. Gives how far alpha and beta are below their prior, as they
-- can be after a change of model, since that must not pass for events that await their trials.
local function absorb_item(update, item)
  local hits, misses = evidence_of(model, item)
  absorb(update, item, max(hits, 0) - (item.owed or 0), max(misses, 0) - (item.excess or 0))
  if hits >= 0 and misses >= 0 then return 0, 0 end
  local kept = exp(rate * (item.ts - update.ts))
  return min(hits, 0) * kept, min(misses, 0) * kept
end

-- The command that stores the sum of an item and its update, which becomes that sum.
local function item_command(key, item, update)
  local inherits = update.prior and not item.ts and not item.prior
  if not inherits and (item.prior or update.prior) then update.prior = item.prior end
  if item.cluster then update.cluster = item.cluster end
  if item.seeded then update.seeded = item.seeded end
  local below_alpha, below_beta = 0, 0
  if item.ts then below_alpha, below_beta = absorb_item(update, item) end

  local hits, misses = update.hits, update.misses
  local alpha, beta = prior_left(model, update)
  alpha = alpha + below_alpha + (hits > 0 and hits or 0)
  beta = beta + below_beta + (misses > 0 and misses or 0)
  -- Rounding may cross zero. The nils make room for what follows, so that the table need not grow.
  local command, n = { 'HSET', key, 'alpha', alpha > 0 and alpha or 0, 'beta', beta > 0 and beta or 0,
    'ts', update.ts, nil, nil, nil, nil, nil, nil, nil, nil }, 8
  for i = 1, #SUMS do
    local sum = update[SUMS[i]]
    if sum then command[n + 1], command[n + 2], n = SUMS[i], sum, n + 2 end
  end
  if update.since ~= item.since then command[n + 1], command[n + 2] = 'since', update.since end
  -- Conversions that came before their impressions: beta never shows them, nor forgets them.
  if misses < 0 or item.excess then add_pair(command, 'excess', max(-misses, 0)) end
  if hits < 0 or item.owed then add_pair(command, 'owed', max(-hits, 0)) end
  if inherits then add_pair(command, 'prior', update.prior) end
  if update.cluster ~= item.cluster then add_pair(command, 'cluster', update.cluster) end
  return command
end

-- The series that this call extends. Held updates may have any.
local any_held, extending = call('HLEN', held_key) > 0, {}
for _, name in ipairs(SERIES) do
  if any_held or slice.columns[name] then extending[#extending + 1] = name end
end

-- The fields and values of the series that an update extends; nil if one is damaged.
local function extended_series(item, update)
  local newest = item.ts and item.ts > update.ts and item.ts or update.ts
  local fields, n, now_s = { nil, nil }, 0, (newest - newest % 1000) / 1000
  for i = 1, #extending do
    local name = extending[i]
    if update[name] then
      local text = extended(item[name], update[name], name ~= 'delays' and now_s)
      if not text then return nil end
      fields[n + 1], fields[n + 2], n = name, text, n + 2
    end
  end
  return fields
end

local newcomers, overconverted, damaged = {}, {}, {}

local function plan_item(key, update, held)
  local entry = entry_of(key)
  local item, gone = read_item(key, entry)
  -- Deleting a damaged key is how an operator starts that item again.
  if gone and held and not held.gone then item = {} end
  local further = item and extended_series(item, update)
  if further and update.cells and not add_cells(rate, key, item, update.cells, further) then
    further = nil
  end
  if not further then -- the key is left as it is, and its neighbours go on
    update.gone = gone
    plan({ 'HSET', held_key, entry, cmsgpack.pack(update) })
    damaged[#damaged + 1] = entry
    return
  end

  local command = item_command(key, item, update)
  if update.cells then
    plan_in_batches('HSET', key, further)
  else
    local n = #command
    for i = 1, #further do command[n + i] = further[i] end
  end
  plan(command)
  if update.cluster then
    add_to_moments(model, item, -1)
    add_to_moments(model, update, 1)
  end
  if held then plan({ 'HDEL', held_key, entry }) end
  if not item.ts then add_pair(newcomers, '0', entry) end
  if update.successes > update.trials * (1 + 1e-9) or update.successes < -1e-9 then
    overconverted[#overconverted + 1] = entry
  end
end

local names, columns = {}, {}
for name, column in pairs(slice.columns) do
  names[#names + 1], columns[#columns + 1] = name, column
end

-- A row of the slice's columns as a table, without the texts that are empty.
local function update_at(row)
  local update = { ts = nil, since = nil, hits = nil, misses = nil, prior = nil }
  for i = 1, #names do
    local value = columns[i][row]
    if value ~= '' then update[names[i]] = value end
  end
  return update.ts and update or nil
end

local clock = plan_offsets()
if not clock then return nil end

local surprises = plan_ids(clock)
if surprises then return { 'ids', unpack(surprises) } end

for index = FIRST_ITEM, last_item do
  local key, update = KEYS[index], update_at(index - FIRST_ITEM + 1)
  local held = any_held and call('HGET', held_key, entry_of(key))
  if held then
    held = cmsgpack.unpack(held)
    update = update and join(held, update) or held
  end
  if update then plan_item(key, update, held) end
end

if #newcomers > 0 then plan_presence(entries_key, 'zset') end
plan_in_batches('ZADD', entries_key, newcomers)
plan_moments()
plan_cell_count()
local refused_notes = last_item < #KEYS and plan_notes(cmsgpack.unpack(ARGV[5])) or 0
if last_item >= FIRST_ITEM then plan_change('events', last_item) end
write_planned()
-- The next call names these again, in case they have been mended. There may be very many.
if any_held then damaged = call('HRANDFIELD', held_key, 100) end
return { 'ok', damaged, overconverted, refused_cells, refused_notes }
