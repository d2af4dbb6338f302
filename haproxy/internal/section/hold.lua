
-- Waiting for an instance -----------------------------------------------------
--
-- This action returns once the backend has a server, the worker has become an old one, or the given milliseconds have passed.

local function milliseconds_now()
  local now = core.now()
  return now.sec * 1000 + now.usec // 1000
end

core.register_action("nomad_hold", { "http-req" }, function(txn, limit)
  local deadline = milliseconds_now() + tonumber(limit)
  while txn.f:nbsrv() == 0 and milliseconds_now() < deadline do
    -- HAProxy gives a truth value as a number or as a boolean, by its version and settings.
    local is_old = txn.f:stopping()
    if is_old == true or is_old == 1 then
      return
    end
    core.msleep(50)
  end
end, 1)
