-- Asks weir about a request. It answers a refusal itself, and leaves the rest to haproxy.cfg.

local KEPT = { ratelimit = "ratelimit", ["ratelimit-policy"] = "policy", ["x-ratelimit-warning"] = "warning" }
local NOT_PASSED_ON = { ["content-length"] = true, ["transfer-encoding"] = true, connection = true, host = true, expect = true, upgrade = true }
-- Above the policy's `max_delay`.
local TIMEOUT_MS = 5000

--- HAProxy numbers a header's values from 0, and its client wants them from 1.
---@param headers table<string, table<integer, string>>
---@return table<string, string[]>
local function passed_on(headers)
  local lists = {}
  for name, values in pairs(headers) do
    if not NOT_PASSED_ON[name] then lists[name] = { table.unpack(values, 0) } end
  end
  return lists
end

---@param txn table
---@param url string
local function ask(txn, url)
  local headers = passed_on(txn.http:req_get_headers())
  headers["x-forwarded-method"] = { txn.f:method() }
  headers["x-forwarded-uri"] = { txn.f:pathq() }
  headers["x-forwarded-for"] = { txn.f:src() }
  local answer = core.httpclient():get({ url = url, headers = headers, timeout = TIMEOUT_MS })

  if answer.status == 200 then
    txn:set_var("txn.weir_passed", true)
    for name, variable in pairs(KEPT) do
      if answer.headers[name] then txn:set_var("txn.weir_" .. variable, answer.headers[name][0]) end
    end
  elseif answer.headers and answer.headers["content-type"] and answer.headers["content-type"][0] == "application/problem+json" then
    txn:done({ status = answer.status, headers = passed_on(answer.headers), body = answer.body })
  end
end

core.register_action("weir", { "http-req" }, ask, 1)
