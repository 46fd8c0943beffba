-- ARGV: the operation; its arguments as JSON; the caller and its call's number, or two empty
-- strings for an operation that is safe to repeat; then events to log before the operation.
-- Arguments `id` and `epoch` name a lease. Returns the result as JSON, then any unseen mail.

local a, caller, number = cjson.decode(ARGV[2]), ARGV[3], ARGV[4]

local function perform()
  local r = a.id and runnable(a.id)
  if a.id and not (r and r.claimed and r.epoch == a.epoch) then return {fenced = true} end
  if r then
    local s = is_session(r.id) and r or nil
    for i = 5, #ARGV do emit(job(r.job or r.id), s, ARGV[i]) end
    if a.charge then charge(s, a.charge) end
    if a.progressed then r.crashes = 0 end
    for _, sender in ipairs(a.read or {}) do call('HINCRBY', 's:' .. r.id .. ':unread', sender, -1) end
    for _, metric in ipairs(a.count or {}) do count(metric, 1) end
  end
  local result = ops[ARGV[1]](a, r)
  if must_admit then admit() end
  write_rows()
  return {
    result = result, dispatches = dispatches, now = now,
    stop = r and r.stop, interrupt = r and r.interrupt,
  }
end

-- A caller that lost its connection sends the same call again, and gets the same answer.
local answer
local last = caller ~= '' and call('GET', 'last:' .. caller)
if last and last:sub(1, #number + 1) == number .. ' ' then
  answer = last:sub(#number + 2)
else
  answer = cjson.encode(perform())
  if caller ~= '' then call('SET', 'last:' .. caller, number .. ' ' .. answer, 'EX', 600) end
end

local reply = a.seen and call('LRANGE', 's:' .. a.id .. ':mail', a.seen, -1) or {}
table.insert(reply, 1, answer)
return reply
