import {
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
  TraceFlags,
  type Context,
  type Span,
  type Tracer,
} from '@opentelemetry/api';
import type { Call, TraceParent } from '../call';
import type { CallSink } from '../recorder';
import { generateRandomId } from '../util/ids';
import { warnOnce } from '../util/warnings';
import {
  buildCallSpans,
  buildDroppedCallsSpan,
  toSpanAttributes,
  type AttributeList,
  type SpanData,
} from './span-builder';

/**
 * Returns a sink that emits calls through the application's own `tracer`. Costs must not be sampled, so each call gets
 * a parent context that the standard samplers keep. Calls that another sampler drops are counted and reported.
 */
export function createTracerSink(tracer: Tracer): CallSink {
  const sinkId = generateRandomId(16);
  let droppedCallCount = 0;
  let reportedCallCount = 0;

  /** Returns undefined if the sampler dropped the span. */
  const emitSpan = (
    data: SpanData,
    kind: SpanKind,
    parent: Context,
    sharedAttributes: AttributeList = [],
  ): Span | undefined => {
    const attributes = toSpanAttributes(data, sharedAttributes);
    const span = tracer.startSpan(data.name, { kind, attributes, startTime: new Date(data.start) }, parent);
    if (data.failed) span.setStatus({ code: SpanStatusCode.ERROR });
    const isSampled = span.isRecording() && (span.spanContext().traceFlags & TraceFlags.SAMPLED) !== 0;
    span.end(new Date(data.end));
    return isSampled ? span : undefined;
  };

  /** Returns whether the sampler kept at least one step span. */
  const emitCall = (call: Call, parent: Context): boolean => {
    const { callSpan, stepSpans, sharedAttributes } = buildCallSpans(call);
    const emittedCallSpan = callSpan && emitSpan(callSpan, SpanKind.CLIENT, parent);
    if (callSpan && !emittedCallSpan) return false;
    const stepParent = emittedCallSpan ? trace.setSpan(ROOT_CONTEXT, emittedCallSpan) : parent;
    const emittedStepSpans = stepSpans.map((span) => emitSpan(span, SpanKind.INTERNAL, stepParent, sharedAttributes));
    return emittedStepSpans.some(Boolean);
  };

  const emitRootSpan = (data: SpanData): Span | undefined =>
    emitSpan(data, SpanKind.INTERNAL, createAlwaysSampledContext());

  return {
    addCall(call) {
      // A call that is dropped from the application's trace is emitted again in a trace of its own.
      const isSampled =
        emitCall(call, call.parent ? toSampledContext(call.parent) : ROOT_CONTEXT) ||
        emitCall({ ...call, parent: undefined }, createAlwaysSampledContext());
      if (!isSampled) {
        droppedCallCount++;
        warnOnce(
          'sampled',
          "the application's sampler is dropping calls, so totals will be low. Set ADVISORSCOPE_ENDPOINT to send them directly.",
        );
      }
      const hasUnreportedDrops = droppedCallCount > reportedCallCount;
      if (hasUnreportedDrops && emitRootSpan(buildDroppedCallsSpan(sinkId, droppedCallCount, 'sampled out'))) {
        reportedCallCount = droppedCallCount;
      }
    },
    addSpan: emitRootSpan,
  };
}

/** Sets the sampled flag, which the default parent-based sampler follows. */
function toSampledContext({ traceId, spanId }: Pick<TraceParent, 'traceId' | 'spanId'>): Context {
  return trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags: TraceFlags.SAMPLED });
}

/**
 * `TraceIdRatioBasedSampler` XORs the four 32-bit words of a trace id, and keeps the trace if the result is low.
 * An id with two equal halves gives zero. If that algorithm changes, calls are reported as dropped.
 */
function createAlwaysSampledContext(): Context {
  return toSampledContext({ traceId: generateRandomId(8).repeat(2), spanId: generateRandomId(8) });
}
