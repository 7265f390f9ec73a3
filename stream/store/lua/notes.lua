-- The notes that attribution keeps; see events/notes.py.
--
-- Each generation is a hash of the notes that came in one span of time, so that they expire in one
-- command. `due` says when each key with conversions is to be looked at, and `converted` gives the
-- time of its newest conversion, before which a late impression calls for another look.

local MAX_BYTES = 1048576 -- of one key's impressions, or its conversions, in one generation

local function lines_in(text)
  return (select(2, text:gsub('\n', '')))
end

-- Gives how many were left out for lack of room.
local function plan_group(key, group)
  local kind, keys, texts, names, fields, refused = group.kind, group.keys, group.texts, {}, {}, 0
  for i = 1, #keys do names[i] = kind .. keys[i] end
  local stored = read_fields(key, names)
  for i = 1, #names do
    local text = stored[i] and stored[i] .. texts[i] or texts[i]
    if #text > MAX_BYTES and kind == 'c' then
      text, refused = stored[i] or '', refused + lines_in(texts[i])
    elseif #text > MAX_BYTES and kind == 's' then -- the oldest make room
      local cut = find(text, '\n', -MAX_BYTES, true)
      text, refused = sub(text, cut + 1), refused + lines_in(sub(text, 1, cut))
    end
    fields[2 * i - 1], fields[2 * i] = names[i], text
  end
  plan_in_batches('HSET', key, fields)
  plan({ 'ZADD', generations_key, group.end_ms, group.end_ms })
  return refused
end

local function plan_scores(key, comparison, scores)
  for first = 1, #scores, BATCH do
    plan({ 'ZADD', key, comparison, unpack(scores, first, min(first + BATCH - 1, #scores)) })
  end
end

local function plan_looks(group)
  local keys, ts, newest, due = group.keys, group.ts, {}, {}
  if group.kind == 'c' then
    for i = 1, #keys do
      add_pair(newest, ts[i], keys[i])
      add_pair(due, group.due[i], keys[i])
    end
  elseif group.kind == 's' then
    local converted = read_fields(converted_key, keys, 'ZMSCORE')
    for i = 1, #keys do
      local is_late = converted[i] and tonumber(converted[i]) >= ts[i]
      if is_late then add_pair(due, group.due[i], keys[i]) end
    end
  end
  plan_scores(converted_key, 'GT', newest)
  plan_scores(due_key, 'LT', due)
end

-- Each group is one of notes.py's NoteGroup. The keys of their generations come last in KEYS.
local function plan_notes(groups)
  check_type(due_key, 'zset')
  check_type(converted_key, 'zset')
  check_type(generations_key, 'zset')
  local refused, before = 0, #KEYS - #groups
  for i, group in ipairs(groups) do
    refused = refused + plan_group(KEYS[before + i], group)
    plan_looks(group)
  end
  return refused
end
