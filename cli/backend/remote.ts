import {
  decodePartialSuccess,
  decodeStatusMessage,
  encodeProtobuf,
  listSpansToForward,
} from '../../collector/otlp/encode';
import type { StoreIdentity } from '../../collector/store/store';
import { getErrorMessage, InputTooLargeError, InvalidInputError, UserError } from '../../common/errors';
import { sanitizeTerminalText } from '../../common/format';
import { runWithRetry } from '../../common/retry';
import {
  isRetryableStatus,
  OtlpClient,
  parseObject,
  warnOnce,
  type HttpResponse,
} from '../../instrumentation/internal';
import type { ApiQueryName, ApiQueryResult } from '../../server/api-queries';
import { PROTOBUF_CONTENT_TYPE } from '../../server/http-errors';
import { parseHttpUrl } from '../connection-flags';
import type { Backend, QueryParameters } from './backend';

const MAX_SPANS_PER_REQUEST = 5000;
const REQUEST_TIMEOUT_MS = 120_000;
/** How long a failed export request is retried. */
const RETRY_TIMEOUT_MS = 5000;
/** How much of an error response that is neither protobuf nor JSON is shown, in characters. */
const MAX_ERROR_BODY_LENGTH = 300;

/** The collector responded with HTTP 401. */
export class UnauthorizedError extends UserError {}

/** Creates a backend that uses the HTTP API of the collector at `address`. */
export function createRemoteBackend(address: string, token: string | undefined): Backend {
  const url = parseHttpUrl(address, '--url');
  // `address` may be the collector's base URL or its OTLP traces endpoint.
  const baseUrl = url.origin + url.pathname.replace(/(\/v1\/traces)?\/*$/, '');
  const collectorName = `the collector at ${url.origin}`;
  const authHeaders: Record<string, string> = token ? { authorization: `Bearer ${token}` } : {};
  const otlpClient = new OtlpClient({
    url: `${baseUrl}/v1/traces`,
    headers: { ...authHeaders, 'content-type': PROTOBUF_CONTENT_TYPE },
    timeoutMs: REQUEST_TIMEOUT_MS,
  });
  /** The `demo` field of /healthz, cached after the first response that has it. */
  let demoField: unknown;

  /** Returns the body of a response with a 2xx status. Throws a `UserError` only if a retry cannot succeed. */
  async function readSuccessfulBody(pendingResponse: Promise<HttpResponse>): Promise<Buffer> {
    const response = await pendingResponse.catch((error: Error) => {
      throw new Error(`Cannot reach ${collectorName}: ${getErrorMessage(error.cause ?? error)}`);
    });
    if (response.status >= 300) throw createResponseError(response, collectorName);
    return response.body;
  }

  const getResource = (path: string): Promise<Buffer> =>
    readSuccessfulBody(sendGetRequest(baseUrl + path, authHeaders));

  return {
    name: collectorName,

    async write(batch) {
      const spans = listSpansToForward(batch);
      let rejectedSpanCount = 0;
      for (let offset = 0; offset < spans.length; offset += MAX_SPANS_PER_REQUEST) {
        const requestBody = encodeProtobuf(spans.slice(offset, offset + MAX_SPANS_PER_REQUEST));
        const responseBody = await runWithRetry(() => readSuccessfulBody(otlpClient.postRequest(requestBody)), {
          signal: AbortSignal.timeout(RETRY_TIMEOUT_MS),
        });
        const partialSuccess = decodePartialSuccess(responseBody);
        rejectedSpanCount += partialSuccess?.rejectedSpanCount ?? 0;
        const warning = partialSuccess?.errorMessage;
        if (warning) warnOnce(warning, `${collectorName} returned a warning: ${sanitizeTerminalText(warning)}`);
      }
      return rejectedSpanCount;
    },

    async runQuery<Name extends ApiQueryName>(name: Name, parameters: QueryParameters) {
      const responseBody = await getResource(`/api/${name}?${toSearchParams(parameters)}`);
      const result = parseObject(responseBody.toString());
      if (!result) throw new UserError(`${url.origin} is not an advisorscope collector.`);
      return result as ApiQueryResult<Name>;
    },

    async isDemo() {
      demoField ??= await getResource('/healthz').then(
        (responseBody) => parseObject(responseBody.toString())?.demo,
        () => undefined,
      );
      return demoField === true;
    },

    getIdentity: () =>
      getResource('/v1/store').then(
        (responseBody) => JSON.parse(responseBody.toString()) as StoreIdentity,
        () => undefined,
      ),

    // The collector refreshes its own rollups.
    refreshRollups: async () => {},
    close: async () => {},
  };
}

/** An array becomes a repeated parameter, and an undefined value is omitted. */
function toSearchParams(parameters: QueryParameters): URLSearchParams {
  const searchParams = new URLSearchParams();
  for (const [key, values] of Object.entries(parameters)) {
    for (const value of [values ?? []].flat()) searchParams.append(key, value);
  }
  return searchParams;
}

async function sendGetRequest(url: string, headers: Record<string, string>): Promise<HttpResponse> {
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  return {
    status: response.status,
    statusText: response.statusText,
    contentType: response.headers.get('content-type') ?? undefined,
    body: Buffer.from(await response.arrayBuffer()),
  };
}

function createResponseError(response: HttpResponse, collectorName: string): Error {
  const { status } = response;
  const reason = readErrorMessage(response);
  if (status === 400) return new InvalidInputError(reason);
  const message = `${collectorName} responded with ${status}: ${reason}`;
  if (status === 401) return new UnauthorizedError(message);
  if (status === 413) return new InputTooLargeError(message);
  return isRetryableStatus(status) ? new Error(message) : new UserError(message);
}

function readErrorMessage({ contentType, body, statusText }: HttpResponse): string {
  if (contentType !== PROTOBUF_CONTENT_TYPE) {
    const text = body.toString();
    return String(parseObject(text)?.message ?? text.slice(0, MAX_ERROR_BODY_LENGTH));
  }
  try {
    return decodeStatusMessage(body);
  } catch {
    return statusText;
  }
}
