-- A series of an item's history, in the text of model/series.py.
--
-- New buckets are appended, and merged into the rest only once they are a good part of the text.
-- A space parts the merged head from the appended tail.

local SHORT = 64 -- bytes; a longer value takes the whole hash out of Redis's compact encoding
local frexp, ldexp, format = math.frexp, math.ldexp, string.format

-- The start of the bucket that holds a second, by the rule of model/history.py.
local function bucket_start(second, now_s)
  if now_s - second < DISTANCE then return second end
  local _, exponent = frexp((now_s - second) / (DISTANCE - 1))
  local width = ldexp(0.5, exponent)
  if width > 1 and (now_s - now_s % width) - (second - second % width) < DISTANCE * width then
    width = width / 2
  end
  return second - second % width
end

-- Without now_s the keys are not times, and only equal ones merge.
local function merged(text, now_s)
  local numbers, key = cjson.decode('[' .. text .. ']'), 0
  local keys, count, rows = {}, 0, {} -- each bucket's sums are in `numbers`, at its first row
  for i = 1, #numbers, 3 do
    key = numbers[i] < 0 and key + numbers[i] or numbers[i]
    local start = now_s and bucket_start(key, now_s) or key
    local row = rows[start]
    if row then
      numbers[row + 1] = numbers[row + 1] + numbers[i + 1]
      numbers[row + 2] = numbers[row + 2] + numbers[i + 2]
    else
      count = count + 1
      keys[count], rows[start] = start, i
    end
  end
  table.sort(keys)

  local texts, previous = {}, 0
  for i = count, 1, -1 do
    local row = rows[keys[i]]
    local n, s = numbers[row + 1], numbers[row + 2]
    -- Whole numbers are the usual case, and print three times as fast.
    local whole = n % 1 == 0 and s % 1 == 0 and n + s < 1e15
    texts[count - i + 1] = format(whole and '%d,%d,%d' or '%d,%.17g,%.17g', keys[i] - previous, n, s)
    previous = keys[i]
  end
  return table.concat(texts, ',') .. ' '
end

-- The stored text with more buckets, which are merged among themselves; nil if it is damaged.
local function extended(stored, added, now_s)
  if not stored then return added .. ' ' end
  local text, head = stored .. ',' .. added, stored:find(' ', 1, true) or 0
  if #text <= SHORT or (head > SHORT and #text < 1.4 * head) then return text end
  local sound, result = pcall(merged, text, now_s)
  return sound and result or nil
end
