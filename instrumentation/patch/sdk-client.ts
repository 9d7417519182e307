/*
 * Patches a client of `@anthropic-ai/sdk` to record its Messages API and Message Batches requests.
 * The types in this file describe the SDK internals that the patch relies on.
 */
import type { Span } from '@opentelemetry/api';
import { getCurrentScope, getCurrentTags } from '../conversation/scope';
import { classifyEndpoint } from '../parse/request';
import type { CallContext, OpenCall } from '../recorder';
import { getCrossVersionValue } from '../util/global-state';
import { asObject, parseObject } from '../util/json';
import { getErrorName, runWithErrorWarning, warnOnce } from '../util/warnings';
import { getClientServerInfo } from './client-server-info';
import { getTraceParent, observeCallResponse, OBSERVED, type RecorderProvider } from './context';
import { observeHttpExchange } from './http-exchange';
import { observeResponseBody } from './observed-response';

interface RequestOptions {
  method?: string;
  path?: string;
  body?: unknown;
  stream?: boolean;
  openTelemetry?: { conversationId?: string };
  middleware?: Middleware[];
  /** Set on a request that a middleware itself makes: the remainder of the middleware chain. */
  __middleware?: Middleware[];
  /** The span that the SDK's built-in tracing created for this request. */
  __span?: { span?: Span };
}

type MiddlewareRequest = Pick<RequestInit, 'body' | 'signal'> & { headers: Headers };
type Middleware = (
  request: MiddlewareRequest,
  next: (request: MiddlewareRequest) => Promise<Response>,
) => Promise<Response>;

interface RequestResult {
  response: Response;
  controller?: AbortController;
}

type MakeRequest = (
  this: { middleware?: Middleware[] },
  options: RequestOptions | Promise<RequestOptions>,
  ...otherArguments: unknown[]
) => Promise<RequestResult>;

interface SdkClient {
  makeRequest?: MakeRequest & { [PATCHED]?: true };
  fetchWithTimeout(url: unknown, init: object, ...otherArguments: unknown[]): Promise<Response>;
}

/** Marks a `makeRequest` function that a copy of this package has patched. Released versions use the same key. */
const PATCHED = Symbol.for('advisorscope.hooked');

/**
 * The requests in progress on patched clients, keyed by their options object, which the SDK reuses for each retry.
 * The value is the open call, or `undefined` for a batch request or a request that is observed in middleware.
 */
export const activeSdkRequests = getCrossVersionValue('sdk-requests', () => new Map());

/**
 * Patches `makeRequest`, because that method spans all retries of a call, receives the request body as an object, and
 * runs below `APIPromise` and `Stream`, which therefore need no patch. Patching a client again has no effect.
 *
 * @param clientOrPrototype A client instance, or the prototype of the client class.
 * @param description Names the client in the warning that is printed if it cannot be patched.
 */
export function patchSdkClient(clientOrPrototype: unknown, provider: RecorderProvider, description: string): void {
  const client = clientOrPrototype as SdkClient | undefined;
  const originalMakeRequest = client?.makeRequest;
  if (!client || typeof originalMakeRequest !== 'function') {
    warnUnpatchableSdk(description);
    return;
  }
  if (originalMakeRequest[PATCHED]) return;

  const makeRequest = Object.assign(wrapMakeRequest(originalMakeRequest, provider), { [PATCHED]: true });
  Object.defineProperties(client, {
    makeRequest: createMethodDescriptor(makeRequest),
    fetchWithTimeout: createMethodDescriptor(wrapFetchWithTimeout(client.fetchWithTimeout)),
  });
}

export function warnUnpatchableSdk(description: string): void {
  warnOnce(
    'unpatchable-sdk',
    `cannot patch ${description}, so its calls may not be recorded. Use @anthropic-ai/sdk 0.87 or later, ` +
      'pass instrumentFetch(fetch) to the client, or start the agent with "advisorscope run".',
  );
}

function wrapMakeRequest(originalMakeRequest: MakeRequest, provider: RecorderProvider): MakeRequest {
  return async function makeRequest(optionsInput, ...otherArguments) {
    const options = optionsInput instanceof Promise ? await optionsInput : optionsInput;

    // The SDK retries by calling `makeRequest` recursively. The outermost invocation observes the final response.
    if (activeSdkRequests.has(options)) {
      const retriedCall = activeSdkRequests.get(options);
      if (retriedCall) retriedCall.attempts++;
      return originalMakeRequest.call(this, options, ...otherArguments);
    }

    const endpoint = classifyEndpoint(options.method, String(options.path));
    // A request that a middleware makes passes through the remainder of the chain, which ends with the observer.
    const shouldObserve = endpoint !== undefined && !options.__middleware;
    const context = shouldObserve ? runWithErrorWarning(() => createCallContext(this, options, provider)) : undefined;
    if (!context) return originalMakeRequest.call(this, options, ...otherArguments);

    const request = asObject(options.body) ?? {};
    let forwardedOptions = options;
    let call: OpenCall | undefined;
    if (endpoint === 'message') {
      provider.recorder.enforceBudget(request, context);
      const hasMiddleware = Boolean(this.middleware?.length || options.middleware?.length);
      if (hasMiddleware) forwardedOptions = appendObserverMiddleware(options, provider, context);
      else call = runWithErrorWarning(() => provider.recorder.startCall(request, context));
    }

    activeSdkRequests.set(forwardedOptions, call);
    try {
      const result = await originalMakeRequest.call(this, forwardedOptions, ...otherArguments);
      const signal = result.controller?.signal;
      if (call) {
        result.response = observeCallResponse(call, result.response, options.stream === true, signal);
      } else if (endpoint !== 'message') {
        const observedResponse = runWithErrorWarning(() => {
          const observer = provider.recorder.createBatchObserver(String(options.path), request, context);
          return observeResponseBody(result.response, observer, signal);
        });
        result.response = observedResponse ?? result.response;
      }
      return result;
    } catch (error) {
      endFailedCall(call, error);
      throw error;
    } finally {
      activeSdkRequests.delete(forwardedOptions);
    }
  };
}

/** Adds the OBSERVED marker to each HTTP request, so that a fetch wrapper does not record the request again. */
function wrapFetchWithTimeout(originalFetchWithTimeout: SdkClient['fetchWithTimeout']): SdkClient['fetchWithTimeout'] {
  return function (this: SdkClient, url, init, ...otherArguments) {
    return originalFetchWithTimeout.call(this, url, { ...init, [OBSERVED]: true }, ...otherArguments);
  };
}

/** Ends `call` with the HTTP status of the SDK's `APIError`, or with the name of any other `error`. */
function endFailedCall(call: OpenCall | undefined, error: unknown): void {
  const { status, requestID } = asObject(error) ?? {};
  call?.recordFailedAttempt(typeof status === 'number' ? String(status) : getErrorName(error), requestID);
  call?.end();
}

/**
 * Returns a copy of `options` whose last middleware records each HTTP request. Other middleware may combine several
 * requests, replace a request or respond without sending it, and only requests that pass the whole chain are billed.
 */
function appendObserverMiddleware(
  options: RequestOptions,
  provider: RecorderProvider,
  context: CallContext,
): RequestOptions {
  const observeRequest: Middleware = (httpRequest, next) => {
    const body = typeof httpRequest.body === 'string' ? httpRequest.body : '';
    const exchange = {
      body,
      request: parseObject(body) ?? asObject(options.body) ?? {},
      headers: new Headers(httpRequest.headers),
      signal: httpRequest.signal,
      sendRequest: () => next(httpRequest),
    };
    return observeHttpExchange(exchange, provider, context);
  };
  return { ...options, middleware: [...(options.middleware ?? []), observeRequest] };
}

/** Returns `undefined` while tracing is disabled. */
function createCallContext(
  client: object,
  options: RequestOptions,
  provider: RecorderProvider,
): CallContext | undefined {
  const sink = provider.getSink();
  if (!sink) return undefined;
  const scope = getCurrentScope();
  const conversationId = options.openTelemetry?.conversationId;
  return {
    sink,
    scope: scope ?? (conversationId ? { id: conversationId } : undefined),
    tags: getCurrentTags(),
    ...getClientServerInfo(client),
    parent: getTraceParent(options.__span?.span),
  };
}

/** Describes a property that is writable, configurable and not enumerable, like a class method. */
function createMethodDescriptor(method: (this: never, ...args: never[]) => unknown): PropertyDescriptor {
  return { value: method, writable: true, configurable: true };
}
