import type { CallContext } from '../recorder';
import { getSingleton } from '../util/global-state';
import type { JsonObject } from '../util/json';
import { getErrorName, runWithErrorWarning } from '../util/warnings';
import { observeCallResponse, type RecorderProvider } from './context';
import { RetryWindow } from './retry-window';

const retryWindow = getSingleton('retries', () => new RetryWindow());

/** A single HTTP request to the Messages API. A call that the client retries consists of several exchanges. */
export interface HttpExchange {
  /** The serialized request body. A retry is recognized by its identical body. */
  body: string;
  /** The parsed request body. */
  request: JsonObject;
  headers: Headers;
  signal?: AbortSignal | null;
  sendRequest(): Promise<Response>;
}

/**
 * Sends the request, and records it as a new call or as another attempt of the failed call that it retries.
 *
 * @returns The response to return to the application.
 * @throws The error of `sendRequest`, unchanged.
 */
export async function observeHttpExchange(
  { body, request, headers, signal, sendRequest }: HttpExchange,
  { recorder }: RecorderProvider,
  context: CallContext,
): Promise<Response> {
  const call = runWithErrorWarning(
    () => retryWindow.findRetriedCall(body, (name) => headers.get(name)) ?? recorder.startCall(request, context),
  );
  if (!call) return sendRequest();

  const response = await sendRequest().catch((error: unknown) => {
    retryWindow.recordConnectionError(call, body, getErrorName(error));
    throw error;
  });
  if (!response.ok) {
    retryWindow.recordErrorResponse(call, body, response.status, (name) => response.headers.get(name));
    return response;
  }

  // Matches both text/event-stream and Bedrock's application/vnd.amazon.eventstream.
  const isStreaming = /event-?stream/.test(response.headers.get('content-type') ?? '');
  return observeCallResponse(call, response, isStreaming, signal);
}
