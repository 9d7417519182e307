import { SpanKind, SpanStatusCode, TraceFlags, type HrTime } from '@opentelemetry/api';
import { JsonTraceSerializer } from '@opentelemetry/otlp-transformer';
import { SCOPE_NAME, type Attributes } from '../attributes';
import { generateRandomId } from '../util/ids';
import type { JournalEntry } from './journal';
import { buildCallSpans, toSpanAttributes, type AttributeList, type SpanData } from './span-builder';

type ReadableSpan = Parameters<typeof JsonTraceSerializer.serializeRequest>[0][number];

/** The fields of a resource that the serializer reads. It groups spans by the identity of this object. */
interface Resource {
  attributes: Attributes;
}

/** Where a span belongs in its trace. */
interface SpanOptions {
  resource: Resource;
  traceId: string;
  kind: SpanKind;
  parentSpanId?: string;
  sharedAttributes?: AttributeList;
}

const INSTRUMENTATION_SCOPE = { name: SCOPE_NAME };

/** Encodes `entries` as the body of an OTLP/JSON export request. Every span is marked as sampled. */
export function encodeExportRequest(entries: JournalEntry[]): Uint8Array {
  const getResource = createResourceCache();
  const spans: ReadableSpan[] = [];
  for (const { resource: resourceAttributes, call, span } of entries) {
    const resource = getResource(resourceAttributes);
    const traceId = call?.parent?.traceId ?? generateRandomId(16);
    if (!call) {
      spans.push(toReadableSpan(span, { resource, traceId, kind: SpanKind.INTERNAL }));
      continue;
    }
    const { callSpan, stepSpans, sharedAttributes } = buildCallSpans(call);
    let parentSpanId = call.parent?.spanId;
    if (callSpan) {
      const readableCallSpan = toReadableSpan(callSpan, { resource, traceId, kind: SpanKind.CLIENT, parentSpanId });
      spans.push(readableCallSpan);
      parentSpanId = readableCallSpan.spanContext().spanId;
    }
    const stepOptions = { resource, traceId, kind: SpanKind.INTERNAL, parentSpanId, sharedAttributes };
    for (const stepSpan of stepSpans) spans.push(toReadableSpan(stepSpan, stepOptions));
  }
  return JsonTraceSerializer.serializeRequest(spans)!;
}

/** Returns a function that gives equal attributes the same `Resource`. Entries read from disk each have their own copy. */
function createResourceCache(): (attributes: Attributes) => Resource {
  const resourcesByJson = new Map<string, Resource>();
  let previous: Resource | undefined;
  return (attributes) => {
    if (previous?.attributes === attributes) return previous;
    const json = JSON.stringify(attributes);
    previous = resourcesByJson.get(json) ?? { attributes };
    resourcesByJson.set(json, previous);
    return previous;
  };
}

/**
 * Builds a plain object, which costs a fraction of a span from the SDK's tracer. It has only the fields of
 * `ReadableSpan` that the serializer reads, which is why package.json pins the serializer's version.
 */
function toReadableSpan(span: SpanData, options: SpanOptions): ReadableSpan {
  const spanContext = { traceId: options.traceId, spanId: generateRandomId(8), traceFlags: TraceFlags.SAMPLED };
  const readableSpan: Partial<Record<keyof ReadableSpan, unknown>> = {
    name: span.name,
    kind: options.kind,
    spanContext: () => spanContext,
    parentSpanContext: { spanId: options.parentSpanId },
    startTime: toHrTime(span.start),
    endTime: toHrTime(span.end),
    status: { code: span.failed ? SpanStatusCode.ERROR : SpanStatusCode.UNSET },
    attributes: toSpanAttributes(span, options.sharedAttributes),
    events: [],
    links: [],
    resource: options.resource,
    instrumentationScope: INSTRUMENTATION_SCOPE,
  };
  return readableSpan as ReadableSpan;
}

function toHrTime(epochMs: number): HrTime {
  return [Math.floor(epochMs / 1000), Math.round((epochMs % 1000) * 1e6)];
}
