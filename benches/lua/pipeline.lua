-- Sends 16 requests in each write, so that the load leaves most of its core to the server.
local batch

function init()
  batch = string.rep(wrk.format(), 16)
end

function request()
  return batch
end
