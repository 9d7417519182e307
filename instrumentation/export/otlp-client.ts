/*
 * The one OTLP/HTTP client, for the agent's exports, its flush at exit and the command's `--url`.
 *
 * `@opentelemetry/exporter-trace-otlp-http` cannot do this through its public interface: its retry timers keep the host
 * process running, it does not return the collector's response, and it sends the OTEL_* headers to any URL.
 */
import type { Agent, ClientRequest, IncomingMessage } from 'node:http';
import { version } from '../package.json';

/** Less than the 5 s after which a Node server closes an idle connection, so that no request races with that. */
const IDLE_SOCKET_TIMEOUT_MS = 4000;
const MAX_RESPONSE_BYTES = 4 * 1024 * 1024;
/** The statuses for which the OTLP specification tells a client to retry. */
const RETRYABLE_STATUSES = [429, 502, 503, 504];

/** Plain data, so that it can be passed to a worker thread. */
export interface OtlpClientOptions {
  /** The URL of the traces endpoint. */
  url: string;
  headers: Record<string, string>;
  /** A request fails if its socket is idle for this long, or if it takes twice as long in total. */
  timeoutMs: number;
  useGzip?: boolean;
  /** Paths of the PEM files for TLS. */
  certificates?: { ca?: string; cert?: string; key?: string };
  /** Requests in progress do not keep the process running. */
  unrefSockets?: boolean;
}

export interface HttpResponse {
  status: number;
  statusText: string;
  contentType?: string;
  /** Truncated if the connection closed early or the body exceeded `MAX_RESPONSE_BYTES`. */
  body: Buffer;
  /** From the `Retry-After` header of a response with a retryable status. */
  retryAfterMs?: number;
}

export function isRetryableStatus(status: number): boolean {
  return RETRYABLE_STATUSES.includes(status);
}

/** Node's modules are loaded on first use, because loading them would delay the start of every traced process. */
export class OtlpClient {
  private agent?: Agent;

  constructor(private readonly options: OtlpClientOptions) {}

  /**
   * Posts one encoded export request, without retries. Resolves for every HTTP status.
   * @throws If the URL or a certificate is invalid, the connection fails, or the request times out.
   */
  async postRequest(body: Uint8Array): Promise<HttpResponse> {
    const { url, headers, timeoutMs, useGzip, unrefSockets } = this.options;
    if (!/^https?:\/\//.test(url)) throw new Error('its URL must start with http:// or https://');
    const payload = useGzip ? await compressWithGzip(body) : body;
    const request = this.getProtocolModule().request(url, {
      method: 'POST',
      agent: this.getAgent(),
      headers: { 'user-agent': `advisorscope/${version}`, ...headers, ...(useGzip && { 'content-encoding': 'gzip' }) },
    });
    if (unrefSockets) request.on('socket', (socket) => socket.unref());

    const abortRequest = (elapsedMs: number): unknown => request.destroy(new Error(`timed out after ${elapsedMs} ms`));
    request.setTimeout(timeoutMs, () => abortRequest(timeoutMs));
    // The socket's timeout starts only once it has connected.
    const deadlineTimer = setTimeout(() => abortRequest(2 * timeoutMs), 2 * timeoutMs).unref();
    return sendAndReadResponse(request, payload).finally(() => clearTimeout(deadlineTimer));
  }

  private get usesTls(): boolean {
    return this.options.url.startsWith('https:');
  }

  private getProtocolModule(): Pick<typeof import('node:http'), 'request' | 'Agent'> {
    return this.usesTls ? process.getBuiltinModule('node:https') : process.getBuiltinModule('node:http');
  }

  private getAgent(): Agent {
    this.agent ??= new (this.getProtocolModule().Agent)({
      keepAlive: true,
      timeout: IDLE_SOCKET_TIMEOUT_MS,
      ...(this.usesTls && readCertificates(this.options.certificates)),
    });
    return this.agent;
  }
}

function sendAndReadResponse(request: ClientRequest, payload: Uint8Array): Promise<HttpResponse> {
  return new Promise((resolve, reject) => {
    request.on('error', reject);
    request.on('response', (response) => {
      const chunks: Buffer[] = [];
      let sizeBytes = 0;
      response.on('data', (chunk: Buffer) => {
        sizeBytes += chunk.length;
        if (sizeBytes > MAX_RESPONSE_BYTES) response.destroy();
        else chunks.push(chunk);
      });
      // The status decides the outcome, so an error in the body is ignored.
      response.on('error', () => {});
      response.on('close', () => resolve(toHttpResponse(response, Buffer.concat(chunks))));
    });
    request.end(payload);
  });
}

function toHttpResponse({ statusCode = 0, statusMessage = '', headers }: IncomingMessage, body: Buffer): HttpResponse {
  return {
    status: statusCode,
    statusText: statusMessage,
    contentType: headers['content-type'],
    body,
    retryAfterMs: isRetryableStatus(statusCode) ? parseRetryAfter(headers['retry-after']) : undefined,
  };
}

/** `header` is a number of seconds or an HTTP date. Returns undefined unless it gives a positive delay. */
function parseRetryAfter(header = ''): number | undefined {
  const delayMs = /^\d/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  return delayMs > 0 ? delayMs : undefined;
}

function compressWithGzip(body: Uint8Array): Promise<Buffer> {
  return process.getBuiltinModule('node:util').promisify(process.getBuiltinModule('node:zlib').gzip)(body);
}

function readCertificates({ ca, cert, key }: OtlpClientOptions['certificates'] = {}): object {
  const { readFileSync } = process.getBuiltinModule('node:fs');
  return {
    // OTEL_EXPORTER_OTLP_CERTIFICATE may be meant for another backend, so the default authorities stay trusted.
    ca: ca ? [readFileSync(ca), ...process.getBuiltinModule('node:tls').rootCertificates] : undefined,
    cert: cert ? readFileSync(cert) : undefined,
    key: key ? readFileSync(key) : undefined,
  };
}
