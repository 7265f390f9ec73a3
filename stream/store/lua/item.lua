-- An item's hash, its prior, and its part in its cluster's moments.
--
-- scripts.py declares FIELDS, SUMS, SERIES and each number's LEAST value from model/state.py.

local pcall_redis = redis.pcall

local function parse_prior(text)
  local alpha, beta = string.match(text, '^(%S+) (%S+) ?%d*$')
  return tonumber(alpha), tonumber(beta)
end

local function is_sound(item)
  if item.alpha or item.beta or item.ts then
    local whole = item.alpha and item.beta and item.ts and item.since and item.trials
      and item.successes
    if not whole or item.ts < item.since or item.trials < 0 then return false end
  end
  if not item.prior then return true end
  local alpha, beta = parse_prior(item.prior)
  return alpha and beta and alpha > 0 and beta > 0 and alpha + beta < huge
end

-- A hash's fields and values in turn, or an error. HGETALL is the faster, unless there are cells.
local may_have_cells = (tonumber(pcall_redis('HGET', state_key, 'cells')) or 0) > 0
local function stored_pairs(key)
  if not may_have_cells then return pcall_redis('HGETALL', key) end
  local values, found = pcall_redis('HMGET', key, unpack(FIELDS)), {}
  for i, name in ipairs(FIELDS) do
    if values[i] then add_pair(found, name, values[i]) end
  end
  return values.err and values or found
end

-- A table of the fields that the item has; one without events has no ts. Gives nil if the hash is
-- damaged, and then true as well if it is gone although the index lists it, as after an eviction.
local function read_item(key, entry)
  local found = stored_pairs(key)
  if found.err then
    if found.err:find('WRONGTYPE') then return nil end
    error(found)
  end

  if #found == 0 then
    if call('ZSCORE', entries_key, entry or entry_of(key)) then return nil, true end
    return found
  end

  -- Naming fields makes room for them at once, which is twice as fast as growing the table.
  local item = { alpha = nil, beta = nil, ts = nil, since = nil, prior = nil }
  for i = 1, #found, 2 do
    local name, value = found[i], found[i + 1]
    if LEAST[name] then
      value = tonumber(value)
      if not (value and value >= LEAST[name] and value < huge) then return nil end
    end
    item[name] = value
  end
  return is_sound(item) and item or nil
end

-- What is left of an item's prior at its newest event. It decays from the first event, or from
-- the time of seeding if that is later.
local function prior_left(model, item)
  local alpha, beta = model.prior_alpha, model.prior_beta
  if item.prior then alpha, beta = parse_prior(item.prior) end
  if not model.prior_fades then return alpha, beta end
  local start = item.seeded and min(max(item.since, item.seeded), item.ts) or item.since
  local share = exp(model.rate * (start - item.ts))
  return alpha * share, beta * share
end

-- The decayed successes and failures in an item's alpha and beta. After a change of model, which
-- leaves alpha and beta as they were, either may be negative.
local function evidence_of(model, item)
  local alpha, beta = prior_left(model, item)
  return item.alpha - alpha, item.beta - beta
end

-- Each cluster's count of members, and sums of their rate, its square and 1 / trials.
local moments = {}

-- Add an item to its cluster's moments (sign 1), or take it out (sign -1).
local function add_to_moments(model, item, sign)
  local cluster, trials = item.cluster, item.trials
  if not (cluster and trials) or trials < model.min_trials then return end
  local sums = moments[cluster]
  if not sums then
    local stored = call('HGET', clusters_key, cluster) or '0 0 0 0'
    sums = { string.match(stored, '^(%S+) (%S+) (%S+) (%S+)$') }
    for i = 1, 4 do
      sums[i] = tonumber(sums[i]) or stop('DAMAGED moments in %s', clusters_key)
    end
    moments[cluster] = sums
  end
  local rate = min(max(item.successes / trials, 0), 1)
  sums[1], sums[2] = sums[1] + sign, sums[2] + sign * rate
  sums[3], sums[4] = sums[3] + sign * rate * rate, sums[4] + sign / trials
end

local function plan_moments()
  for cluster, sums in pairs(moments) do
    if sums[1] > 0 then
      plan({ 'HSET', clusters_key, cluster, string.format('%d %.17g %.17g %.17g', unpack(sums)) })
    else
      plan({ 'HDEL', clusters_key, cluster })
    end
  end
end
