// A minimal HTTP proxy that only pipes bytes: the peer in the proxy benchmark. Usage: pass-through.js UPSTREAM_URL
import { Agent, createServer, request } from 'node:http';

const { hostname, port } = new URL(process.argv[2]);
const agent = new Agent({ keepAlive: true });
const server = createServer((clientRequest, clientResponse) => {
  const { method, url: path, headers } = clientRequest;
  const upstreamRequest = request({ hostname, port, agent, method, path, headers }, (upstreamResponse) => {
    clientResponse.writeHead(upstreamResponse.statusCode, upstreamResponse.headers);
    upstreamResponse.pipe(clientResponse);
  });
  clientRequest.pipe(upstreamRequest);
});
server.listen(0, '127.0.0.1', () => console.log(`listening on http://127.0.0.1:${server.address().port}`));
