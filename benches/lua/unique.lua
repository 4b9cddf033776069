-- Asks for /page/N, counting up from args[1], so that no URL repeats.
local template, number

function init(args)
  template, number = wrk.format(nil, "/page/%010.0f"), tonumber(args[1])
end

function request()
  number = number + 1
  return string.format(template, number)
end
