/* Definitions that the SDK client patch and the fetch wrapper share. */
import { trace, type Span } from '@opentelemetry/api';
import type { TraceParent } from '../call';
import type { CallSink, OpenCall, Recorder } from '../recorder';
import { runWithErrorWarning } from '../util/warnings';
import { observeResponseBody } from './observed-response';

/**
 * Marks the `init` argument of a `fetch` call that an outer layer already observes, so that an inner fetch wrapper does
 * not record the request again. An enumerable symbol property survives an object spread.
 */
export const OBSERVED = Symbol.for('advisorscope.observed');

/** Gives a patched SDK client or a fetch wrapper the recorder and the destination for its calls. */
export interface RecorderProvider {
  recorder: Recorder;
  /** Returns the sink for a call that starts now, or `undefined` while tracing is disabled. */
  getSink(): CallSink | undefined;
}

/**
 * Returns the parent span of a call, or `undefined` if there is no valid span context.
 *
 * @param callSpan The span that the Anthropic SDK created for the call. Defaults to the active span.
 */
export function getTraceParent(callSpan?: Span): TraceParent | undefined {
  const spanContext = (callSpan ?? trace.getActiveSpan())?.spanContext();
  if (!spanContext || !trace.isSpanContextValid(spanContext)) return undefined;
  return { traceId: spanContext.traceId, spanId: spanContext.spanId, isCallSpan: callSpan?.isRecording() ?? false };
}

/**
 * Feeds the body of a successful `response` to `call`. If the body cannot be observed, `call` ends with the error
 * `unreadable`.
 *
 * @returns The response to return to the application.
 */
export function observeCallResponse(
  call: OpenCall,
  response: Response,
  isStreaming: boolean,
  signal?: AbortSignal | null,
): Response {
  const observedResponse = runWithErrorWarning(() => {
    const observer = call.recordAcceptedResponse(isStreaming, response.headers.get('request-id'));
    return observeResponseBody(response, observer, signal);
  });
  if (observedResponse) return observedResponse;
  call.end('unreadable');
  return response;
}
