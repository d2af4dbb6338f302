-- Written by haproxy-nomad. It asks an auth service whether a request may pass.
-- The question goes through the relay, so that HAProxy picks a healthy instance.
-- Unless txn.nomad_auth_passed is set, the next rule refuses the request.

local patience = 5 -- seconds, for the whole exchange
local most_headers = 100
local longest_reply = 14000 -- a reply must fit in one of HAProxy's buffers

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
  for word in words:gmatch("%S+") do
    set[word] = true
  end
  return set
end

local about_the_connection = set_of("connection keep-alive proxy-connection te trailer transfer-encoding upgrade content-length expect")
local ours_to_set = set_of("host x-forwarded-method x-forwarded-proto x-forwarded-host x-forwarded-uri x-forwarded-for x-original-url")

local function question(txn)
  local host = txn.sf:req_fhdr("host"):lower():gsub("%.+(:?%d*)$", function(port)
    -- Only the dot that ends a name goes, as in the look-up of its route.
    return (port == "" or port:sub(1, 1) == ":") and port
  end)
  local scheme = txn.sf:req_fhdr("x-forwarded-proto")
  local lines = {
    "PROXY UNKNOWN",
    "GET " .. txn:get_var("txn.nomad_auth_path") .. " HTTP/1.0",
    "Host: " .. txn:get_var("txn.nomad_auth_host"),
    "X-Nomad-Relay-Key: " .. relay.key,
    "X-Nomad-Relay-To: " .. txn:get_var("txn.nomad_auth_backend"),
    "X-Forwarded-Method: " .. txn.sf:method(),
    "X-Forwarded-Proto: " .. scheme,
    "X-Forwarded-Host: " .. host,
    "X-Forwarded-Uri: " .. txn.sf:pathq(),
    "X-Forwarded-For: " .. txn.sf:src(),
  }
  for name, values in pairs(txn.http:req_get_headers()) do
    local plain = name:gsub("_", "-")
    if not (about_the_connection[plain] or ours_to_set[plain] or plain:find("^x%-nomad%-relay")) then
      for i = 0, #values do
        lines[#lines + 1] = name .. ": " .. values[i]
      end
    end
  end
  return table.concat(lines, "\r\n") .. "\r\n\r\n"
end

-- read_head returns a reply's status, and its headers as pairs; or nothing.
local function read_head(socket, deadline)
  local status = tonumber((socket:receive("*l") or ""):match("^HTTP/1%.%d (%d%d%d)"))
  local headers = {}
  while status and #headers <= most_headers and core.now().sec <= deadline do
    local line = socket:receive("*l")
    if line == "" then
      return status, headers
    end
    local name, value = (line or ""):match("^([^:]+):%s*(.*)$")
    if not name then
      return
    end
    headers[#headers + 1] = { name:lower(), value }
  end
end

local function exchange(socket, text)
  local deadline = core.now().sec + patience
  socket:settimeout(patience)
  if not socket:connect("abns@nomad-" .. relay.socket) or not socket:send(text) then
    return
  end
  local status, headers = read_head(socket, deadline)
  while status and status < 200 do
    status, headers = read_head(socket, deadline)
  end
  return status, headers
end

local function refuse(txn, socket, status, headers)
  local room = longest_reply
  for _, header in ipairs(headers) do
    room = room - #header[1] - #header[2] - 8
  end
  -- The question was in HTTP/1.0, so the body ends with the connection.
  local body = room > 0 and socket:receive(room + 1) or ""
  socket:close()
  local fits = #body <= room
  local reply = txn:reply({ status = status, body = fits and body or "" })
  for _, header in ipairs(headers) do
    if not about_the_connection[header[1]] and (fits or header[1] ~= "content-encoding") then
      reply:add_header(header[1], header[2])
    end
  end
  txn:done(reply)
end

core.register_action("nomad_forward_auth", { "http-req" }, function(txn)
  local copied = set_of(txn:get_var("txn.nomad_auth_copy"):lower())
  -- Some servers take "_" for "-", so a client may send neither spelling.
  for name in pairs(txn.http:req_get_headers()) do
    if name ~= "authorization" and name ~= "cookie" and (copied[name] or copied[(name:gsub("_", "-"))]) then
      txn.http:req_del_header(name)
    end
  end

  local socket = core.tcp()
  local status, headers = exchange(socket, question(txn))
  if status and (status < 200 or status > 299) then
    return refuse(txn, socket, status, headers)
  end
  socket:close()
  if not status then
    return
  end
  for name in pairs(copied) do
    txn.http:req_del_header(name)
  end
  for _, header in ipairs(headers) do
    if copied[header[1]] then
      txn.http:req_add_header(header[1], header[2])
    end
  end
  txn:set_var("txn.nomad_auth_passed", true)
end)
