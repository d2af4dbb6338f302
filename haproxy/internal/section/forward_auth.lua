-- Written by haproxy-nomad. It asks an auth service whether a request may pass.
-- Unless txn.nomad_auth_passed is set, the next rule refuses the request.
--
-- The script connects straight to a server of the auth service's backend, and keeps the connection.
-- Where the server needs more than plain HTTP/1, such as TLS, it asks through the relay instead.
-- A connection to the relay counts against maxconn, so the script makes none when HAProxy is full.

local timeout = 30 -- seconds, for the whole exchange
-- A socket's own timer must never fire while its reply is still awaited, so a connection is used again only while it is young.
-- If the timer fires between the arrival of a reply and our reading of it, HAProxy 2.6 stops reading from that socket. And at the
-- timeout, a later HAProxy ends only its own half of the connection, which a server that gives up may answer with an empty 200.
local longest_reuse = 1 -- seconds from the opening of a connection
local socket_timeout = longest_reuse + timeout + 0.25
local most_headers = 512
local longest_reply = BUFFER_SIZE - 2384 -- a reply must fit in one of HAProxy's buffers, with the headers that policies add
local longest_head = BUFFER_SIZE - 1024 -- HAProxy 2.6 may stall on one that fills a buffer
local most_kept = 64 -- idle connections to one server, in each thread
local most_tries = 3
local refresh_interval = 0.05 -- seconds for which the list of healthy servers is believed

local relay = {}
local key_map = io.open("KEY_MAP")
if key_map then
  for line in key_map:lines() do
    local name, value = line:match("^(%S+) (%S+)$")
    relay[name] = value
  end
  key_map:close()
end

local function set_of(words)
  local set = {}
  for word in words:gmatch("[^%s/]+") do
    set[word] = true
  end
  return set
end

local about_the_connection = set_of("connection keep-alive proxy-connection te trailer transfer-encoding upgrade content-length expect")
-- An auth service may believe these headers about the client's address or the URL. The client's own never reach it.
local about_the_request = set_of([[host forwarded x-real-ip x-forwarded-for x-forwarded-method x-forwarded-proto x-forwarded-scheme
  x-forwarded-ssl x-forwarded-host x-forwarded-server x-forwarded-port x-forwarded-uri x-forwarded-prefix x-original-url
  x-original-uri x-original-method x-original-host x-original-forwarded-for]])
-- An app relies on these, so a pattern for headers does not remove them.
local for_the_app = set_of("host x-real-ip x-forwarded-for x-forwarded-proto x-forwarded-host x-forwarded-port x-forwarded-prefix")

local function now()
  local time = core.now()
  return time.sec + time.usec / 1e6
end

-- Settings ------------------------------------------------------------------

local backends, parsed_settings = {}, {}

local function backend_named(name)
  if not backends[name] then
    local is_direct = core.backends["DIRECT_PREFIX" .. name] ~= nil
    backends[name] = { name = name, is_direct = is_direct, healthy = {}, refresh_at = 0, kept = {}, served = 0, failed = 0 }
  end
  return backends[name]
end

-- parse_settings reads "backend path word word ...". A word is the name of a header to copy, or a key and a value.
local function parse_settings(text)
  local name, path, words = text:match("^(%S+) (%S+)(.*)$")
  local settings = { backend = backend_named(name), path = path, copied = {}, reserved = {}, patterns = {}, cookies = {} }
  for word in words:gmatch("%S+") do
    local key, value = word:match("^([%a_]+)=(.*)$")
    if not key then
      settings.copied[word:lower()] = true
      settings.reserved[(word:lower():gsub("_", "-"))] = true
    elseif key == "pattern" then
      table.insert(settings.patterns, value)
    elseif key == "cookie" then
      settings.cookies[value] = true
    else
      settings[key] = value
    end
  end
  return settings
end

local function settings_of(txn)
  local text = txn:get_var("txn.nomad_auth_settings")
  parsed_settings[text] = parsed_settings[text] or parse_settings(text)
  return parsed_settings[text]
end

-- Servers -------------------------------------------------------------------

-- Older versions of HAProxy give 0 or 1 where newer ones give a boolean, and to Lua 0 is true.
local function is_true(value)
  return value == true or value == 1
end

local function refresh(txn, backend)
  local healthy, total, addresses = {}, 0, {}
  local proxy = core.backends[backend.name]
  for name, server in pairs(proxy and proxy.servers or {}) do
    local is_up, weight, address = txn.f:srv_is_up(backend.name .. "/" .. name), server:get_weight(), server:get_addr()
    if is_true(is_up) and weight > 0 and not is_true(server:is_draining()) and address:find(":%d+$") then
      total = total + weight
      healthy[#healthy + 1] = { address = address, weights_so_far = total }
      addresses[address] = true
    end
  end
  for address, sockets in pairs(backend.kept) do
    if not addresses[address] then
      backend.kept[address] = nil
      for _, kept in ipairs(sockets) do
        kept.socket:close()
      end
    end
  end
  backend.healthy, backend.refresh_at = healthy, now() + refresh_interval
end

-- pick chooses a healthy server by weight, and avoids those that have failed this request while there is another.
local function pick(backend, failed)
  local healthy = backend.healthy
  if #healthy == 0 then
    return
  end
  local point, first = math.random(healthy[#healthy].weights_so_far), 1
  while healthy[first].weights_so_far < point do
    first = first + 1
  end
  for offset = 0, #healthy - 1 do
    local address = healthy[(first + offset - 1) % #healthy + 1].address
    if not failed[address] then
      return address
    end
  end
  return healthy[first].address
end

local function connect(address, port)
  local socket = core.tcp()
  socket:settimeout(socket_timeout)
  -- HAProxy tells a call with a port from one without by the number of arguments.
  local connected
  if port then
    connected = socket:connect(address, port)
  else
    connected = socket:connect(address)
  end
  if connected then
    return socket
  end
  socket:close()
end

local function connect_to_server(address)
  local host, port = address:match("^%[?(.-)%]?:(%d+)$")
  return connect(host:find(":") and "ipv6@" .. host .. ":" or host, tonumber(port))
end

-- The exchange --------------------------------------------------------------

-- requested_host is the Host header without the dots that may end a name, which the look-up of the route ignores too.
local function requested_host(txn)
  local name, port = txn.sf:req_fhdr("host"):lower():match("^([^:]*)(.*)$")
  local last = #name
  while last > 0 and name:sub(last, last) == "." do
    last = last - 1
  end
  return name:sub(1, last) .. port
end

-- question builds the HTTP request to the auth service. more is extra header lines, each ending in CRLF.
local function question(txn, settings, headers, more)
  local host, scheme, client = requested_host(txn), txn.sf:req_fhdr("x-forwarded-proto"), txn.sf:src()
  local lines = {
    "GET " .. settings.path .. " HTTP/1.1",
    "Host: " .. txn:get_var("txn.nomad_auth_host"),
    "X-Forwarded-Method: " .. txn.sf:method(),
    "X-Forwarded-Proto: " .. scheme,
    "X-Forwarded-Host: " .. host,
    "X-Forwarded-Port: " .. (host:match(":(%d+)$") or scheme == "https" and "443" or "80"),
    "X-Forwarded-Uri: " .. txn.sf:pathq(),
    "X-Forwarded-For: " .. client,
    "X-Real-Ip: " .. client,
  }
  for name, values in pairs(headers) do
    local plain = name:gsub("_", "-")
    if not (about_the_connection[plain] or about_the_request[plain] or plain:find("^x%-nomad%-relay")) then
      for i = 0, #values do
        lines[#lines + 1] = name .. ": " .. values[i]
      end
    end
  end
  return table.concat(lines, "\r\n") .. "\r\n" .. more .. "\r\n"
end

-- receive_exactly returns nothing if the connection ends or stalls first.
local function receive_exactly(socket, size)
  local data = size == 0 and "" or socket:receive(size)
  return data and #data == size and data or nil
end

-- HAProxy can read a line of any length, or a fixed number of bytes, but not whatever has arrived. A line that never ends
-- would fill its memory. So a text is read in steps, each of which is the fewest bytes that can still complete its ending.
local line_end = { text = "\r\n", missing_after = { ["\r"] = 1 } }
local head_end = { text = "\r\n\r\n", missing_after = { ["\r"] = 3, ["\r\n"] = 2, ["\r\n\r"] = 1 } }

-- receive_until returns the text up to and with its ending, or nothing if that is longer than limit, or late.
local function receive_until(socket, ending, limit, deadline)
  local parts, size, recent = {}, 0, ""
  local whole = #ending.text
  local missing = whole
  while size < limit do
    local data = socket:receive(missing)
    if not data or #data < missing or #parts % 8 == 7 and now() > deadline then
      return
    end
    parts[#parts + 1], size = data, size + missing
    recent = missing == whole and data or (recent .. data):sub(-whole)
    if recent == ending.text then
      return now() <= deadline and table.concat(parts) or nil
    end
    missing = whole
    if recent:find("\r", 1, true) then
      local after = ending.missing_after
      missing = after[recent:sub(-3)] or after[recent:sub(-2)] or after[recent:sub(-1)] or whole
    end
  end
end

-- read_head returns a reply with its status and its headers as pairs; or nothing.
local function read_head(socket, deadline)
  local minor, status, lines = (receive_until(socket, head_end, longest_head, deadline) or ""):match("^HTTP/1%.(%d) (%d%d%d)[^\n]*\n(.*)\r\n$")
  if not status then
    return
  end
  local reply = { status = tonumber(status), headers = {}, closes = minor == "0" }
  for line in lines:gmatch("([^\n]*)\n") do
    -- Once the colon is found, this pattern can't fail. One that could would backtrack over the spaces for seconds.
    local name, value = line:match("^([^:%s]+):[ \t]*(.*)$")
    if not name or #reply.headers > most_headers then
      return
    end
    if value:sub(-1) == "\r" then
      value = value:sub(1, -2)
    end
    if value:find("\r", 1, true) then
      return
    end
    name = name:lower()
    reply.headers[#reply.headers + 1] = { name, value }
    if name == "content-length" then
      reply.length = tonumber(value:match("^(%d+)%s*$"))
    elseif name == "transfer-encoding" then
      reply.is_chunked = true
    elseif name == "connection" and value:lower():find("close") then
      reply.closes = true
    end
  end
  return reply
end

local function read_chunks(socket, room, deadline)
  local body = ""
  while now() <= deadline do
    local size = tonumber((receive_until(socket, line_end, 256, deadline) or ""):match("^%x+") or "", 16)
    if size == 0 then
      -- With trailers, the connection is not used again.
      return body, socket:receive(2) == "\r\n"
    end
    local chunk = size and size > 0 and size <= room - #body and receive_exactly(socket, size)
    if not chunk or socket:receive(2) ~= "\r\n" then
      return
    end
    body = body .. chunk
  end
end

-- read_body returns two values. The first is the body, or nil if the body is larger than room or cut short.
-- The second is whether the reply has been read to its end.
local function read_body(socket, reply, room, deadline)
  if reply.status == 204 or reply.status == 304 then
    return "", true
  elseif reply.is_chunked then
    return read_chunks(socket, room, deadline)
  elseif reply.length then
    local body = reply.length <= room and receive_exactly(socket, reply.length) or nil
    return body, body ~= nil
  elseif reply.status < 300 or room <= 0 then
    -- This body ends with the connection, and nobody needs it.
    return
  end
  local body = socket:receive(room + 1) or ""
  return #body <= room and body or nil, false
end

-- exchange returns the final reply, or nothing. It closes the socket unless reply.is_reusable is set.
local function exchange(socket, text, deadline)
  local reply = socket:send(text) and read_head(socket, deadline)
  while reply and reply.status < 200 do
    reply = now() <= deadline and read_head(socket, deadline)
  end
  if reply then
    local room = longest_reply
    for _, header in ipairs(reply.headers) do
      room = room - #header[1] - #header[2] - 8
    end
    local body, is_whole = read_body(socket, reply, math.max(room, 0), deadline)
    reply.body, reply.is_reusable = body, is_whole and not reply.closes
  end
  if not (reply and reply.is_reusable) then
    socket:close()
  end
  return reply
end

-- A connection is a socket with the time at which it was opened.
local function open(address)
  local opened_at = now()
  local socket = connect_to_server(address)
  return socket and { socket = socket, opened_at = opened_at }
end

-- take_kept returns the connection that was used last, or nothing.
local function take_kept(backend, address)
  local sockets = backend.kept[address] or {}
  while #sockets > 0 do
    local kept = table.remove(sockets)
    if now() - kept.opened_at <= longest_reuse then
      return kept
    end
    kept.socket:close()
  end
end

local function keep(backend, address, connection)
  local sockets = backend.kept[address] or {}
  backend.kept[address] = sockets
  if #sockets < most_kept then
    sockets[#sockets + 1] = connection
  else
    connection.socket:close()
  end
end

-- A kept connection that no request comes for would keep an old worker running for a minute, until its timers have run out.
core.register_task(function()
  while true do
    core.sleep(2 * longest_reuse)
    for _, backend in pairs(backends) do
      local idle = backend.kept
      backend.kept = {}
      for _, sockets in pairs(idle) do
        -- A request may run in between, and take from the same list.
        for kept in function() return table.remove(sockets) end do
          kept.socket:close()
        end
      end
    end
  end
end)

-- ask_directly asks a server of the backend. The request is a GET, so it is safe to retry.
local function ask_directly(txn, backend, text)
  local deadline, failed, tries = now() + timeout, {}, 0
  while tries < most_tries and now() < deadline - 1 do
    if now() >= backend.refresh_at or tries > 0 then
      refresh(txn, backend)
    end
    local address = pick(backend, failed)
    if not address then
      return
    end
    local kept = take_kept(backend, address)
    local connection = kept or open(address)
    local reply = connection and exchange(connection.socket, text, deadline)
    if reply then
      if reply.is_reusable then
        keep(backend, address, connection)
      end
      return reply
    end
    -- A kept connection may just have been closed while it was idle.
    if not kept then
      failed[address], tries = true, tries + 1
    end
  end
end

-- connecting holds a deadline for each connection to the relay that HAProxy has yet to accept.
-- A plain count would never come down for a client that leaves meanwhile, since HAProxy then just drops the script's run.
local connecting = {}

local function has_room()
  local waiting, time = 0, now()
  for attempt, deadline in pairs(connecting) do
    if deadline < time then
      connecting[attempt] = nil
    else
      waiting = waiting + 1
    end
  end
  local info = core.get_info()
  return tonumber(info.CurrConns) + waiting + 1 < tonumber(info.Maxconn)
end

local function ask_through_relay(text)
  if not has_room() then
    return
  end
  local attempt = {}
  connecting[attempt] = now() + timeout
  local socket = connect("abns@nomad-" .. relay.socket)
  connecting[attempt] = nil
  local reply = socket and exchange(socket, "PROXY UNKNOWN\r\n" .. text, now() + timeout)
  if reply and reply.is_reusable then
    socket:close()
  end
  return reply
end

-- report writes a backend's results to a map that the daemon reads. HAProxy's own counters miss direct connections.
-- It writes on each failure, on the first success, and on the first success after a failure.
local function report(backend, reply)
  local has_failed = not reply or reply.status >= 500
  if has_failed then
    backend.failed = backend.failed + 1
  elseif backend.has_failed or backend.served == 0 then
    backend.served = backend.served + 1
  else
    return
  end
  backend.has_failed = has_failed
  core.set_map("RESULTS_MAP", backend.name .. "/" .. core.thread, backend.served .. "/" .. backend.failed)
end

local function ask(txn, settings, headers)
  local backend = settings.backend
  if not backend.is_direct then
    local more = "Connection: close\r\nX-Nomad-Relay-Key: " .. relay.key .. "\r\nX-Nomad-Relay-To: " .. backend.name .. "\r\n"
    return ask_through_relay(question(txn, settings, headers, more))
  end
  local reply = ask_directly(txn, backend, question(txn, settings, headers, ""))
  report(backend, reply)
  return reply
end

-- The verdict ---------------------------------------------------------------

-- absolute gives a Location as seen from the auth service's own URL.
local function absolute(location, settings)
  local path = settings.path:match("^[^?]*")
  if location:find("^%a[%w+.-]*:") then
    return location
  elseif location:find("^//") then
    return settings.origin:match("^%a+:") .. location
  elseif location:find("^/") then
    return settings.origin .. location
  elseif location:find("^[?#]") then
    return settings.origin .. path .. location
  end
  return settings.origin .. path:match("^.*/") .. location
end

local function refuse(txn, settings, reply)
  local answer = txn:reply({ status = reply.status, body = reply.body or "" })
  for _, header in ipairs(reply.headers) do
    local name, value = header[1], header[2]
    if name == "location" and settings.origin then
      value = absolute(value, settings)
    end
    if not about_the_connection[name] and (reply.body or name ~= "content-encoding") then
      answer:add_header(name, value)
    end
  end
  txn:done(answer)
end

local function matches_pattern(settings, name)
  if #settings.patterns == 0 or about_the_connection[name] or name == "host" then
    return false
  end
  -- Some servers take "_" for "-", so both spellings count.
  for _, spelling in ipairs({ name, (name:gsub("_", "-")) }) do
    local canonical = spelling:gsub("^%l", string.upper):gsub("%-%l", string.upper)
    for _, pattern in ipairs(settings.patterns) do
      if canonical:find(pattern) then
        return true
      end
    end
  end
  return false
end

-- copy_headers replaces the client's headers by those that the auth service grants. It returns false if one does not fit.
local function copy_headers(txn, settings, headers, reply)
  local granted, counts = {}, {}
  for _, header in ipairs(reply.headers) do
    local name = header[1]
    if settings.copied[name] or matches_pattern(settings, name) then
      table.insert(granted, header)
      counts[name] = (counts[name] or 0) + 1
    end
  end
  for name in pairs(headers) do
    if counts[name] or settings.copied[name] or not for_the_app[name] and matches_pattern(settings, name) then
      txn.http:req_del_header(name)
    end
  end
  for _, header in ipairs(granted) do
    txn.http:req_add_header(header[1], header[2])
  end
  -- HAProxy drops a header for which its buffer has no room, and does not say so.
  for name, count in pairs(counts) do
    if txn.f:req_fhdr_cnt(name) ~= count then
      return false
    end
  end
  return true
end

-- copy_cookies puts the cookies for the client into numbered variables. It returns false if there are too many.
local function copy_cookies(txn, settings, reply)
  local count = 0
  for _, header in ipairs(reply.headers) do
    local name = header[1] == "set-cookie" and header[2]:match("^[^=%s]+")
    -- A cookie that is too large for a browser comes in parts, named NAME_0, NAME_1 and so on.
    if name and (settings.cookies[name] or settings.cookies[name:match("^(.*)_%d$") or name]) then
      count = count + 1
      if count > tonumber(settings.most_cookies) or not txn:set_var(settings.cookie_variable .. count, header[2]) then
        return false
      end
    end
  end
  return true
end

core.register_action("nomad_forward_auth", { "http-req" }, function(txn)
  local settings, headers = settings_of(txn), txn.http:req_get_headers()
  -- Some servers take "_" for "-", so a client may send neither spelling.
  for name in pairs(headers) do
    if name ~= "authorization" and name ~= "cookie" and settings.reserved[(name:gsub("_", "-"))] then
      txn.http:req_del_header(name)
      headers[name] = nil
    end
  end

  local reply = ask(txn, settings, headers)
  if not reply then
    return
  elseif reply.status > 299 then
    return refuse(txn, settings, reply)
  elseif copy_cookies(txn, settings, reply) and copy_headers(txn, settings, headers, reply) then
    txn:set_var("txn.nomad_auth_passed", true)
  else
    txn:done(txn:reply({ status = 500, headers = { ["content-type"] = { "text/plain" } }, body = "The headers of this login do not fit in the proxy.\n" }))
  end
end)
