-- Read a shard's state at one instant.
--
-- Reply  { the state's fields and values, items, ids in the ledger, entries of damaged items }

check_shard()
return {
  call('HGETALL', state_key), call('ZCARD', index_key), call('ZCARD', ledger_key),
  call('HKEYS', held_key),
}
