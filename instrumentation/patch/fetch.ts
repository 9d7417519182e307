/* Wraps `fetch` to record the Messages API requests of clients that `patchSdkClient` has not patched. */
import { getCurrentScope, getCurrentTags } from '../conversation/scope';
import { classifyEndpoint, parseServerAddress } from '../parse/request';
import type { CallContext } from '../recorder';
import { parseObject } from '../util/json';
import { runWithErrorWarning } from '../util/warnings';
import { getTraceParent, OBSERVED, type RecorderProvider } from './context';
import { observeHttpExchange } from './http-exchange';
import { observeResponseBody } from './observed-response';
import { activeSdkRequests } from './sdk-client';

type Fetch = typeof globalThis.fetch;
type FetchInput = Parameters<Fetch>[0];

/** Marks a `fetch` function that a copy of this package has wrapped. */
const WRAPPED = Symbol.for('advisorscope.wrapped');

/**
 * Returns a `fetch` that records Messages API requests and passes all other requests to `originalFetch` unchanged.
 *
 * @param isSdkPatched True if every Anthropic SDK client in the process is patched, and so records its own requests.
 */
export function wrapFetch(originalFetch: Fetch, provider: RecorderProvider, isSdkPatched = false): Fetch {
  if (WRAPPED in originalFetch) return originalFetch;

  // Named `fetch`, because the application can read the function's `name`.
  function fetch(input: FetchInput, init?: RequestInit): Promise<Response> {
    const observedResponse = runWithErrorWarning(() =>
      observeRequest(originalFetch, provider, isSdkPatched, input, init),
    );
    return observedResponse ?? originalFetch(input, init);
  }
  return Object.assign(fetch, originalFetch, { [WRAPPED]: true });
}

/** Sends and records a request. Returns `undefined`, without sending it, for a request that must not be recorded. */
function observeRequest(
  originalFetch: Fetch,
  provider: RecorderProvider,
  isSdkPatched: boolean,
  input: FetchInput,
  init?: RequestInit,
): Promise<Response> | undefined {
  const inputRequest = typeof input === 'object' && 'url' in input ? input : undefined;
  const url = inputRequest?.url ?? String(input);
  const endpoint = classifyEndpoint(init?.method ?? inputRequest?.method, url);
  if (!endpoint) return undefined;
  if (init && OBSERVED in init) return undefined;

  const headersInit = init?.headers ?? inputRequest?.headers;
  const headers = headersInit instanceof Headers ? headersInit : new Headers(headersInit);
  // A patched client's custom `fetch` may have rebuilt `init` without the OBSERVED marker. The SDK's header remains.
  if (isSdkPatched && activeSdkRequests.size > 0 && headers.has('x-stainless-lang')) return undefined;

  // Other APIs also have a /v1/messages path, so the path alone does not identify an Anthropic request.
  const isVertexRequest = url.includes('/anthropic/models/');
  if (!isVertexRequest && !headers.has('anthropic-version')) return undefined;
  const sink = provider.getSink();
  if (!sink) return undefined;

  const context: CallContext = {
    sink,
    scope: getCurrentScope(),
    tags: getCurrentTags(),
    server: parseServerAddress(url),
    parent: getTraceParent(),
    platform: isVertexRequest ? 'gcp.vertex_ai' : undefined,
  };
  const signal = init?.signal ?? inputRequest?.signal;
  const markedInit = markAsObserved(init);
  const sendRequest = async (): Promise<Response> => originalFetch(input, markedInit);

  const sendAndObserve = async (pendingBody: string | Promise<string>): Promise<Response> => {
    const body = await pendingBody;
    const request = parseObject(body) ?? {};
    if (endpoint === 'message') {
      provider.recorder.enforceBudget(request, context);
      return observeHttpExchange({ body, request, headers, signal, sendRequest }, provider, context);
    }

    const response = await sendRequest();
    if (!response.ok) return response;
    const observedResponse = runWithErrorWarning(() =>
      observeResponseBody(response, provider.recorder.createBatchObserver(url, request, context), signal),
    );
    return observedResponse ?? response;
  };

  const pendingBody = init instanceof Request ? readRequestBody(undefined, init) : readRequestBody(init, inputRequest);
  return sendAndObserve(pendingBody);
}

/**
 * Returns a copy of `init` with the OBSERVED marker. A class instance, such as a `Request`, is returned unmarked,
 * because a copy would lose its inherited properties.
 */
function markAsObserved(init: RequestInit | undefined): RequestInit {
  if (init && init.constructor !== Object) return init;
  return { ...init, [OBSERVED]: true } as RequestInit;
}

/** Returns the request body as text without consuming it, or `''` if that is impossible, as for a stream in `init`. */
function readRequestBody(init: RequestInit | undefined, request: Request | undefined): string | Promise<string> {
  const body = init?.body;
  if (typeof body === 'string') return body;
  if (body instanceof Uint8Array) return new TextDecoder().decode(body);
  if (body || !request) return '';
  return request
    .clone()
    .text()
    .catch(() => '');
}
