-- The admission rule. docs/delegation.md says why it cannot deadlock or starve.

local WORKFLOWS_PER_NODE = 16
local SUSPECT_CRASHES = 3
local LEAST_SANDBOX_MEMORY = 128 * 2 ^ 20

local function slots_of(n) return n.slots or fleet().max_running or n.default_slots end

-- A cap falls only while its engine is empty, since the trees on it counted on the old one.
local function refresh_cap(e)
  local slots = 0
  for _, n in ipairs(live_nodes(e.id)) do slots = slots + slots_of(n) end
  local running = math.min(slots, fleet().max_running or slots)
  local cap = e.max_sandboxes
    or math.min(2 * running + fleet().depth, math.floor(e.memory / LEAST_SANDBOX_MEMORY))
  if slots > 0 and (cap > e.cap or e.held == 0) then e.cap = cap end
end

-- A session that may have r generations below it takes a sandbox only while more than r are free.
local function fits(s, e, held, weight)
  return held == 0 or (e.cap - held > s.room and e.memory - weight >= s.weight * (s.room + 1))
end

local function serves(n, pool)
  for _, served in ipairs(n.pools) do
    if served == pool then return true end
  end
end

-- A crash is counted against every session of the worker. To find the one to blame, those with
-- several take turns on a node, each until it has made progress or has lasted a while.
local function is_suspect(s) return s.crashes >= SUSPECT_CRASHES end

local function has_slot(n, s)
  local other = is_suspect(s) and n.suspect and session(n.suspect)
  return n.used < slots_of(n) and not (other and other.node == n.id and is_suspect(other))
end

-- The least busy node that can run `s`, or else nil and whether it is short of a sandbox.
local function find_node(s, nodes)
  local pool, home = job(s.sub).pool, s.engine and engine(s.engine)
  local may_move = not home or home.given_up_at < now
  local best, short
  for _, n in ipairs(nodes) do
    if serves(n, pool) and not n.draining then
      local e = engine(n.engine)
      local usable = e == home
      if not usable and may_move then
        usable = fits(s, e, e.held - e.idle, e.weight - e.idle_weight)
        short = short or not usable
      end
      if usable and has_slot(n, s) and (not best or n.used < best.used) then best = n end
    end
  end
  return best, short
end

local function dispatch(r, n)
  r.epoch, r.node = r.epoch + 1, n.id
  call('ZADD', 'leases', now + n.lease, r.id)
  dispatches[#dispatches + 1] = {n.id, r.id, r.epoch}
end

local function start(s, n)
  local e, sub = engine(n.engine), job(s.sub)
  if s.engine ~= e.id then
    release_sandbox(s)
    while not fits(s, e, e.held, e.weight) do
      release_sandbox(session(call('ZRANGE', 'e:' .. e.id .. ':idle', 0, 0)[1]))
    end
    hold_sandbox(s, e, 1)
  end
  dequeue(s)
  if is_suspect(s) then n.suspect = s.id end
  sub.served = ticket()
  rank_submission(sub)
  n.used, fleet().busy = n.used + 1, fleet().busy + 1
  count('admissions', 1)
  count('queue_seconds', now - s.queued_at)
  dispatch(s, n)
end

-- The submission holding fewest sandboxes goes first, then the one served longest ago.
local function submissions(pools, class, last)
  local subs = {}
  for pool in pairs(pools) do
    for _, id in ipairs(call('ZRANGE', 'subs:' .. pool .. ':' .. class, 0, last)) do
      subs[#subs + 1] = job(id)
    end
  end
  table.sort(subs, function(a, b) return submission_score(a) < submission_score(b) end)
  return subs
end

-- Wake-ups and children go before roots. What does not fit is skipped, and once anything has
-- been skipped for want of a sandbox, no root behind it starts.
local function admit_session(nodes)
  local pools, short = {}, false
  for _, n in ipairs(nodes) do
    if n.used < slots_of(n) and not n.draining then
      for _, pool in ipairs(n.pools) do pools[pool] = true end
    end
  end
  for class = URGENT, ROOTS do
    local last = class == ROOTS and 0 or -1
    for _, sub in ipairs(submissions(pools, class, last)) do
      for _, id in ipairs(call('ZRANGE', 'q:' .. sub.id .. ':' .. class, 0, last)) do
        if class == ROOTS and short then return false end
        local n, lacks_sandbox = find_node(session(id), nodes)
        if n then
          start(session(id), n)
          return true
        end
        short = short or lacks_sandbox
      end
    end
  end
  return false
end

local function admit_workflows(nodes)
  table.sort(nodes, function(a, b) return a.workflows < b.workflows end)
  for _, n in ipairs(nodes) do
    for _, pool in ipairs(n.draining and {} or n.pools) do
      while fleet().due > 0 and n.workflows < WORKFLOWS_PER_NODE do
        local id = call('ZPOPMIN', 'workflows:' .. pool)[1]
        if not id then break end
        job(id).due_in, n.workflows, fleet().due = nil, n.workflows + 1, fleet().due - 1
        dispatch(job(id), n)
      end
    end
  end
end

local function admit()
  local f = fleet()
  while f.queued > 0 and f.busy < (f.max_running or math.huge) and admit_session(live_nodes()) do end
  if f.due > 0 then admit_workflows(live_nodes()) end
end
