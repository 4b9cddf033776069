-- Cycles through the paths in the file args[1], starting after the first args[2].
-- Every request is built before the clock starts.
local requests, count, at = {}, 0, 0

function init(args)
  local built = {}
  at = tonumber(args[2])
  for path in io.lines(args[1]) do
    built[path] = built[path] or wrk.format(nil, path)
    count = count + 1
    requests[count] = built[path]
  end
end

function request()
  at = at % count + 1
  return requests[at]
end
