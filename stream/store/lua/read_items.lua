-- Read items of one shard.
--
-- Reply  MessagePack list with, for each item: false if it is damaged, else items.py's _Fields

local items = {}
for place = FIRST_ITEM, #KEYS do
  local item = read_item(KEYS[place])
  items[place - FIRST_ITEM + 1] = item and {
    item.alpha, item.beta, item.ts, item.trials, item.successes, item.cluster,
    item.prior_alpha, item.prior_beta, item.members, is_retired(KEYS[place]),
  } or false
end
return cmsgpack.pack(items)
