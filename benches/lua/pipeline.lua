-- Sends args[1] requests in each write, so that the load leaves most of its core to the server.
local batch

function init(args)
  batch = string.rep(wrk.format(), tonumber(args[1]))
end

function request()
  return batch
end
