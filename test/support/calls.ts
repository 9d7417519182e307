/** Builds `Call` fixtures from synthetic API responses, and encodes them as OTLP requests. */
import type { Call } from '../../instrumentation/call';
import { encodeExportRequest } from '../../instrumentation/export/otlp-encoder';
import type { SpanData } from '../../instrumentation/export/span-builder';
import { MessageReader } from '../../instrumentation/parse/message-reader';

export const DAY_MS = 86_400_000;
export const HOUR_MS = 3_600_000;
/** The default start time of a call: 2026-12-15T12:00Z. */
export const REFERENCE_TIME = Date.UTC(2026, 11, 15, 12);

/** The duration of a call, excluding `pauseMs`. */
const CALL_DURATION_MS = 1000;
/** The time from the start of a call to the start of its pause. */
const PAUSE_OFFSET_MS = 100;

export type CallOverrides = Omit<Partial<Call>, 'conversation'> & {
  /** The conversation ID. */
  conversation?: string;
  /** The pause of each consultation. If omitted, the pauses are unmeasured. */
  pauseMs?: number;
};

/**
 * Creates the `Call` that the instrumentation would record for the Messages API response `body`.
 * The advisor is enabled with Opus 4.8 by default. Pass `advisor: undefined` to disable it.
 */
export function createCall(
  body: any,
  { conversation = 'conversation', pauseMs, ...overrides }: CallOverrides = {},
): Call {
  const startTime = overrides.startTime ?? REFERENCE_TIME;
  const advisor = 'advisor' in overrides ? overrides.advisor : { model: 'claude-opus-4-8', caching: 'off' };
  const reader = new MessageReader();
  reader.readMessage(body);
  const response = reader.toResponseSummary('', advisor?.model ?? '', startTime);
  const pauseStartTime = startTime + PAUSE_OFFSET_MS;
  for (const { consultation } of response.steps) {
    if (consultation && pauseMs) consultation.pause = { start: pauseStartTime, end: pauseStartTime + pauseMs };
  }
  return {
    response,
    source: 'sdk',
    startTime,
    endTime: startTime + CALL_DURATION_MS + (pauseMs ?? 0),
    advisor,
    conversation: { id: conversation, inferred: false },
    turn: 1,
    ...overrides,
  };
}

/** Encodes `calls` and `extraSpans` as the OTLP/JSON request body that `advisorscope/register` would send. */
export function encodeOtlpJson(calls: Call[], service = 'agent', resourceAttributes = {}, extraSpans: SpanData[] = []) {
  const resource = { 'service.name': service, ...resourceAttributes };
  const entries = [...calls.map((call) => ({ resource, call })), ...extraSpans.map((span) => ({ resource, span }))];
  return Buffer.from(encodeExportRequest(entries)).toString();
}
