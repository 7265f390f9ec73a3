-- Read items of one shard.
--
-- Reply  MessagePack list with, for each item: false if it is damaged, else items.py's _Fields

local items = {}
for place = FIRST_ITEM, #KEYS do
  local item = read_item(KEYS[place])
  items[place - FIRST_ITEM + 1] = item and {
    item.alpha or false, item.beta or false, item.ts or false, item.trials, item.successes,
    item.cluster, item.prior_alpha or false, item.prior_beta or false, item.members or false,
    item.retired,
  } or false
end
return cmsgpack.pack(items)
