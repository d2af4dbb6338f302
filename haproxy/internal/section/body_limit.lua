
-- Counting a body -------------------------------------------------------------
--
-- This filter counts a request's body as it passes, and ends the request once the body is larger than txn.nomad_body_limit.

local Counter = { id = "nomad body limit", flags = filter.FLT_CFG_FL_HTX }
Counter.__index = Counter

function Counter:new()
  return setmetatable({}, Counter)
end

function Counter:http_headers(txn, message)
  if message:is_resp() then
    self.is_answered = true
    -- While a request passes a filter, HAProxy 3 holds back the pieces of a reply that passes none, as in a gRPC stream.
    if self.room then
      filter.register_data_filter(self, message.channel)
    end
    return
  end
  self.room = txn:get_var("txn.nomad_body_limit")
  if self.room then
    filter.register_data_filter(self, message.channel)
  end
end

-- HAProxy ignores an error from this callback, and a reply that is made here can break the client's HTTP/2 connection.
-- So the callback only drops the data and marks the message as ended. HAProxy then calls http_end before it sends anything.
function Counter:http_payload(_, message)
  local size = message:input()
  if message:is_resp() then
    return size
  end
  -- The size includes trailers. Reading the body gives the exact size, but copies it.
  if size > self.room and #(message:body() or "") > math.max(self.room, 0) then
    self.is_too_large = true
    message:remove(0, size)
    message:set_eom()
    return message:input()
  end
  self.room = self.room - size
  return size
end

-- http_end aborts a request that is too large, so that the app never takes the part that it has got for the whole.
function Counter:http_end(txn, message)
  if message:is_resp() then
    return
  elseif not self.is_too_large then
    -- What follows an upgrade is no body.
    self.room = nil
    filter.unregister_data_filter(self, message.channel)
  elseif self.is_answered then
    return filter.ERROR
  else
    txn:done(txn:reply({ status = 413, headers = { ["content-type"] = { "text/plain" } }, body = "The request is too large.\n" }))
  end
end

core.register_filter("nomad_body_limit", Counter, function(counter)
  return counter
end)
