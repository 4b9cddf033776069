-- Appended to every script. With no response(), wrk never hands a body to Lua, which would halve its rate.
function done(summary, latency)
  local e = summary.errors
  print(string.format('{"requests":%d,"bytes":%.0f,"micros":%d,"p99":%d,"errors":%d,"refused":%d}',
    summary.requests, summary.bytes, summary.duration, latency:percentile(99),
    e.connect + e.read + e.write + e.timeout, e.status))
end
