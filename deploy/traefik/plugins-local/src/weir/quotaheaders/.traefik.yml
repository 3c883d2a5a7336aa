displayName: Quota headers
type: middleware
import: weir/quotaheaders
summary: Moves headers from the request to the response.
testData: { headers: [RateLimit] }
