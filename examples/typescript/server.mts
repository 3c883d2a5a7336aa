// An HTTP server that asks weir about each request, by the calls in proto/openapi.yaml.
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

interface Decision {
  delay_ms?: number;
  ticket?: string;
}

function post(path: string, call: object): Promise<Response> {
  const url = `http://${process.env.WEIR ?? "127.0.0.1:8080"}${path}`;
  return fetch(url, { method: "POST", body: JSON.stringify(call), signal: AbortSignal.timeout(1000) });
}

async function handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const attributes = {
    method: request.method,
    path: request.url,
    remote_address: request.socket.remoteAddress,
    api_key: request.headers["x-api-key"],
  };
  const answer = await post("/v1/check", { domain: "api", attributes });
  const body = await answer.text();
  const { delay_ms = 0, ticket } = JSON.parse(body) as Decision;

  for (const [name, value] of answer.headers) {
    if (/ratelimit|^retry-after$|^content-type$/.test(name)) response.setHeader(name, value);
  }
  try {
    await sleep(delay_ms);
    response.writeHead(answer.status).end(answer.ok ? '"hello"' : body);
  } finally {
    if (ticket) await post("/v1/finish", { ticket, attributes: { status: 200, tokens: 42 } });
  }
}

createServer((request, response) => {
  handle(request, response).catch((error: unknown) => {
    console.error(error);
    if (!response.headersSent) response.writeHead(503).end();
  });
}).listen(Number(process.env.PORT ?? 8000), "127.0.0.1");
