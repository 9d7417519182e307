import http, { type ClientRequest, type IncomingMessage, type ServerResponse } from 'node:http';
import https from 'node:https';
import { urlToHttpOptions } from 'node:url';
import { HttpsProxyAgent } from 'https-proxy-agent';
import { getProxyForUrl } from 'proxy-from-env';
import { getErrorMessage } from '../../common/errors';

export const ANTHROPIC_API = 'https://api.anthropic.com';

/** Hop-by-hop headers, which describe a single connection, and the headers that are addressed to this proxy. */
const UNFORWARDED_HEADER_PATTERN =
  /^(host|connection|keep-alive|proxy-connection|proxy-authorization|te|trailer|upgrade|expect|x-advisorscope-.*)$/i;
/** Prevents routers from dropping a connection that carries no data for minutes during a slow call. */
const TCP_KEEPALIVE_MS = 30_000;
/**
 * Pooled connections are closed after this idle time, before the upstream is likely to close one that is being reused.
 */
const IDLE_SOCKET_TIMEOUT_MS = 4000;

/** Forwards requests to one upstream and returns its responses, with unmodified bodies and no timeout. */
export class Forwarder {
  private readonly httpModule: typeof http | typeof https;
  private readonly baseRequestOptions: http.RequestOptions;

  constructor(private readonly upstream: URL) {
    const isHttps = upstream.protocol === 'https:';
    this.httpModule = isHttps ? https : http;
    const { hostname, port } = urlToHttpOptions(upstream);
    const agentOptions = { keepAlive: true, keepAliveMsecs: TCP_KEEPALIVE_MS, timeout: IDLE_SOCKET_TIMEOUT_MS };
    const httpsProxyUrl = isHttps ? getProxyForUrl(upstream.href) : undefined;
    const agent = httpsProxyUrl
      ? new HttpsProxyAgent(httpsProxyUrl, agentOptions)
      : new this.httpModule.Agent(agentOptions);
    this.baseRequestOptions = { hostname, port, agent };
  }

  /**
   * Sends `request` to the upstream, and pipes the upstream's response to `response`.
   * @param bufferedBody The body of `request`, if its stream has already been consumed.
   * @returns The upstream request.
   */
  forwardRequest(request: IncomingMessage, response: ServerResponse, bufferedBody?: Buffer): ClientRequest {
    const upstreamRequest = this.createUpstreamRequest(request, request.url!);
    upstreamRequest.on('response', (upstreamResponse) => forwardResponse(upstreamResponse, response));
    upstreamRequest.on('error', (error) => {
      if (response.headersSent) return;
      sendApiError(response, 502, `could not reach ${this.upstream.origin}: ${getErrorMessage(error)}`);
    });
    response.on('close', () => {
      if (!response.writableFinished) upstreamRequest.destroy();
    });
    if (bufferedBody) upstreamRequest.end(bufferedBody);
    else request.pipe(upstreamRequest);
    return upstreamRequest;
  }

  /** Creates a request for `path` with the method and headers of `clientRequest`. The caller must end it. */
  createUpstreamRequest(clientRequest: IncomingMessage, path: string): ClientRequest {
    const rawHeaders = ['Host', this.upstream.host, ...filterForwardedHeaders(clientRequest.rawHeaders)];
    return this.httpModule
      .request({
        ...this.baseRequestOptions,
        method: clientRequest.method,
        path: resolveUpstreamPath(this.upstream, path, clientRequest.headers['user-agent']),
        headers: rawHeaders as unknown as http.OutgoingHttpHeaders,
      })
      .on('socket', (socket) => socket.setKeepAlive(true, TCP_KEEPALIVE_MS));
  }
}

function forwardResponse(upstreamResponse: IncomingMessage, response: ServerResponse): void {
  response.sendDate = false;
  try {
    response.writeHead(
      upstreamResponse.statusCode!,
      upstreamResponse.statusMessage,
      filterForwardedHeaders(upstreamResponse.rawHeaders),
    );
  } catch {
    // Node parses some status lines and headers that it refuses to write.
    upstreamResponse.on('error', () => {});
    response.destroy();
    return;
  }
  // The client of a streaming response must not wait for the first chunk to receive the headers.
  if (upstreamResponse.headers['content-length'] === undefined) response.flushHeaders();
  // destroySoon() flushes the buffered data without ending the response, so the client sees the same truncation.
  upstreamResponse.on('error', () => response.socket?.destroySoon());
  upstreamResponse.pipe(response);
}

/**
 * Prepends the path of `upstream` to `path`.
 * The Vercel AI SDK adds /v1 only if its base URL is ANTHROPIC_API, so the prefix is restored here for that client.
 */
export function resolveUpstreamPath(upstream: URL, path: string, userAgent = ''): string {
  const isVersionMissing =
    upstream.href === `${ANTHROPIC_API}/` && userAgent.includes('ai-sdk') && !path.startsWith('/v1/');
  const pathPrefix = isVersionMissing ? '/v1' : upstream.pathname.replace(/\/$/, '');
  return pathPrefix + path;
}

/** Responds in the error format of the Anthropic API, so that clients display `message`. */
export function sendApiError(response: ServerResponse, status: number, message: string): void {
  const body = {
    type: 'error',
    error: { type: status < 500 ? 'invalid_request_error' : 'api_error', message: `advisorscope proxy: ${message}` },
  };
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
}

/** @param rawHeaders Alternating names and values, as in `IncomingMessage.rawHeaders`. */
function filterForwardedHeaders(rawHeaders: string[]): string[] {
  return rawHeaders.filter((_, index) => {
    const headerName = rawHeaders[index - (index % 2)]!;
    return !UNFORWARDED_HEADER_PATTERN.test(headerName);
  });
}
