import { once } from 'node:events';
import { createServer, type ClientRequest, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { getErrorMessage } from '../../common/errors';
import { LIMITS } from '../../common/limits';
import { isLoopback } from '../../common/network';
import {
  asIdentifier,
  asObject,
  classifyEndpoint,
  createBudget,
  generateRandomId,
  MAX_OBSERVED_BYTES,
  mergeTags,
  parseKeyValueList,
  parseServerAddress,
  Recorder,
  RESOURCE_ATTR,
  RetryWindow,
  runWithErrorWarning,
  type Attributes,
  type CallContext,
  type ExportQueue,
  type JsonObject,
  type OpenCall,
  type Tags,
} from '../../instrumentation/internal';
import { BatchResultsFetcher } from './batch-results';
import { Forwarder, sendApiError } from './forward';
import { CapturedRequestBody } from './request-body';
import { observeUpstreamResponse } from './response-observer';

const KEEP_ALIVE_TIMEOUT_MS = 120_000;
/** The time allowed at shutdown for zlib to decompress the last chunks of a response in the thread pool. */
const DECOMPRESSION_DRAIN_MS = 100;

export interface ProxyOptions {
  upstream: URL;
  exportQueue: ExportQueue;
  /** A request's `x-advisorscope-service` header overrides the service name. */
  resource: Attributes;
  /** A request's `x-advisorscope-tags` header is merged over these tags. */
  tags: Tags;
  /** The conversation ID. A request's `x-advisorscope-conversation` header overrides it. */
  conversation?: string;
  /** Once a conversation exceeds this number of consultations, its requests are rejected with status 400. */
  maxConsultations?: number;
}

/**
 * A reverse proxy for the Anthropic API.
 * It records Messages API calls with the same Recorder as the SDK instrumentation.
 */
export class RecordingProxy {
  readonly server: Server;
  messageRequestCount = 0;
  /** Whether any request to the Message Batches API has been received. */
  hasSeenBatch = false;
  private readonly recorder = new Recorder('proxy');
  private readonly retryWindow = new RetryWindow();
  private readonly forwarder: Forwarder;
  private readonly batchResultsFetcher: BatchResultsFetcher;
  private readonly upstreamServer: CallContext['server'];

  constructor(private readonly options: ProxyOptions) {
    this.forwarder = new Forwarder(options.upstream);
    this.batchResultsFetcher = new BatchResultsFetcher(this.forwarder);
    this.upstreamServer = parseServerAddress(options.upstream.href);
    this.server = createServer({ requestTimeout: 0, keepAliveTimeout: KEEP_ALIVE_TIMEOUT_MS }, (request, response) => {
      this.handleRequest(request, response).catch((error: unknown) => {
        if (response.headersSent) response.destroy();
        else sendApiError(response, 400, `this request cannot be forwarded: ${getErrorMessage(error)}`);
      });
    });
  }

  /**
   * Waits up to `gracePeriodMs` for requests in flight, and then records the unfinished calls with their usage so far.
   */
  async close(gracePeriodMs: number): Promise<void> {
    const forceCloseTimer = setTimeout(() => this.server.closeAllConnections(), gracePeriodMs);
    await new Promise((resolve) => this.server.close(resolve));
    clearTimeout(forceCloseTimer);
    if (this.recorder.openCalls.size > 0) await new Promise((resolve) => setTimeout(resolve, DECOMPRESSION_DRAIN_MS));
    this.recorder.endOpenCalls();
    await this.batchResultsFetcher.waitForPendingFetches();
  }

  private async handleRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const url = request.url ?? '';
    if (!url.startsWith('/')) {
      sendApiError(
        response,
        400,
        'requests are forwarded only to the upstream; set the proxy as the base URL, not as HTTP_PROXY',
      );
      return;
    }
    if (!hasLoopbackHostAndOrigin(request)) {
      sendApiError(response, 403, 'the Host header, and any Origin header, must be localhost or a loopback address');
      return;
    }
    const endpoint = classifyEndpoint(request.method, url);
    if (!endpoint) this.forwarder.forwardRequest(request, response);
    else if (endpoint === 'message') await this.handleMessageRequest(request, response);
    else this.handleBatchRequest(request, response, endpoint === 'batch-status');
  }

  private handleBatchRequest(request: IncomingMessage, response: ServerResponse, isStatusRequest: boolean): void {
    this.hasSeenBatch = true;
    const body = new CapturedRequestBody(request);
    const observeResponse = (upstreamResponse: IncomingMessage): void => {
      const context = this.createCallContext(request, {});
      const responseBody = new Promise<JsonObject | undefined>((resolve) => {
        const observer = this.recorder.createBatchObserver(request.url!, body.getContent().json, context, resolve);
        observeUpstreamResponse(upstreamResponse, observer);
      });
      if (isStatusRequest) {
        this.batchResultsFetcher.fetchResultsIfReady(request, responseBody, (resultsPath) =>
          this.recorder.createBatchObserver(resultsPath, {}, context),
        );
      }
    };
    const upstreamRequest = this.forwarder.forwardRequest(request, response);
    upstreamRequest.on('response', (upstreamResponse) => runWithErrorWarning(() => observeResponse(upstreamResponse)));
  }

  private async handleMessageRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    this.messageRequestCount++;
    const body = new CapturedRequestBody(request);
    const { maxConsultations } = this.options;
    let bufferedBody: Buffer | undefined;
    // The request is streamed to the upstream, unless the budget check needs the complete body first.
    if (maxConsultations !== undefined) {
      await once(request, 'end');
      if (body.isTooLarge) {
        sendApiError(response, 413, `the request is larger than ${MAX_OBSERVED_BYTES} bytes`);
        return;
      }
      try {
        const { bytes, json } = body.getContent();
        this.recorder.enforceBudget(json, this.createCallContext(request, json));
        bufferedBody = bytes;
      } catch {
        sendApiError(response, 400, `this conversation has exceeded --max-consultations ${maxConsultations}`);
        return;
      }
    }
    const upstreamRequest = this.forwarder.forwardRequest(request, response, bufferedBody);
    this.observeMessageCall(request, body, upstreamRequest);
  }

  /** Records the outcome of `upstreamRequest`, as a new call or as another attempt of a call that recently failed. */
  private observeMessageCall(
    request: IncomingMessage,
    body: CapturedRequestBody,
    upstreamRequest: ClientRequest,
  ): void {
    let call: OpenCall | undefined;
    // The call starts at the end of the request or at the upstream's response or error, whichever comes first.
    const getOrStartCall = (): OpenCall => {
      if (!call) {
        const { bytes, json } = body.getContent();
        const retriedCall = this.retryWindow.findRetriedCall(bytes, (name) => getHeader(request, name));
        call = retriedCall ?? this.recorder.startCall(json, this.createCallContext(request, json));
      }
      return call;
    };

    let hasResponse = false;
    const onConnectionError = (error: NodeJS.ErrnoException): void => {
      if (hasResponse) return;
      this.retryWindow.recordConnectionError(getOrStartCall(), body.getContent().bytes, error.code ?? 'error');
    };
    const onResponse = (upstreamResponse: IncomingMessage): void => {
      hasResponse = true;
      const status = upstreamResponse.statusCode!;
      const getResponseHeader = (name: string): string | undefined => getHeader(upstreamResponse, name);
      if (status >= 300) {
        this.retryWindow.recordErrorResponse(getOrStartCall(), body.getContent().bytes, status, getResponseHeader);
        return;
      }
      const isStreaming = upstreamResponse.headers['content-type']?.includes('event-stream') ?? false;
      const observer = getOrStartCall().recordAcceptedResponse(isStreaming, getResponseHeader('request-id'));
      observeUpstreamResponse(upstreamResponse, observer);
      body.release();
    };

    if (request.readableEnded) runWithErrorWarning(getOrStartCall);
    else request.on('end', () => runWithErrorWarning(getOrStartCall));
    upstreamRequest.on('error', (error) => runWithErrorWarning(() => onConnectionError(error)));
    upstreamRequest.on('response', (upstreamResponse) => runWithErrorWarning(() => onResponse(upstreamResponse)));
  }

  private createCallContext(request: IncomingMessage, requestBody: JsonObject): CallContext {
    const { exportQueue, resource, tags, conversation, maxConsultations } = this.options;
    const claudeCodeSessionId =
      asIdentifier(getHeader(request, 'x-claude-code-session-id')) ?? findSessionIdInMetadata(requestBody);
    const conversationId = getHeader(request, 'x-advisorscope-conversation') ?? conversation ?? claudeCodeSessionId;
    const subagent =
      getHeader(request, 'x-advisorscope-subagent') ?? asIdentifier(getHeader(request, 'x-claude-code-agent-id'));
    const serviceHeader = getHeader(request, 'x-advisorscope-service');
    const tagsHeader = getHeader(request, 'x-advisorscope-tags', Infinity);
    // Without a conversation ID, the budget gets a random ID, so only the consultations in the request's
    // messages count.
    const budget =
      maxConsultations === undefined
        ? undefined
        : createBudget({ id: conversationId ?? generateRandomId(8), maxConsultations, reject: true });
    return {
      scope: { id: conversationId, subagent, budget },
      client: claudeCodeSessionId && 'claude-code',
      server: this.upstreamServer,
      tags: tagsHeader ? mergeTags(tags, parseKeyValueList(tagsHeader)) : tags,
      sink: exportQueue.createSink(serviceHeader ? { ...resource, [RESOURCE_ATTR.service]: serviceHeader } : resource),
    };
  }
}

/**
 * Stops web pages from using the proxy: the Host check blocks DNS rebinding, and the Origin check blocks
 * cross-site requests.
 */
function hasLoopbackHostAndOrigin(request: IncomingMessage): boolean {
  const { host = 'localhost', origin } = request.headers;
  return isLoopbackUrl(`http://${host}`) && (origin === undefined || isLoopbackUrl(origin));
}

function isLoopbackUrl(url: string): boolean {
  return isLoopback(URL.parse(url)?.hostname ?? '');
}

/** Returns the header's value, truncated to `maxLength`, or undefined if the header is absent or empty. */
function getHeader(
  message: IncomingMessage,
  name: string,
  maxLength: number = LIMITS.attributeLength,
): string | undefined {
  const value = message.headers[name];
  if (typeof value !== 'string' || value === '') return undefined;
  // Node decodes header bytes as Latin-1, but clients send UTF-8.
  return Buffer.from(value, 'latin1').toString().slice(0, maxLength);
}

/**
 * Claude Code versions without the `x-claude-code-session-id` header put the session ID in `metadata.user_id`.
 * That field also contains IDs of the user, which must not be extracted.
 */
function findSessionIdInMetadata(requestBody: JsonObject): string | undefined {
  const userIdField = String(asObject(requestBody.metadata)?.user_id);
  return /(?:_session_|"session_id":\s*")([\da-f-]{36})/.exec(userIdField)?.[1];
}
