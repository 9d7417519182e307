// Writes OTLP protobuf requests and responses, and reads the error message of a response.
import protobuf from 'protobufjs/minimal.js';
import {
  generateRandomId,
  NO_TAGS,
  RESULT_EVALUATION_NAME,
  runIgnoringErrors,
  SCOPE_NAME,
  TAG_PREFIX,
} from '../../instrumentation/internal';
import { FIELD_TAG, getWireType } from './field-tags';
import {
  ATTRIBUTE_KEYS,
  createAttributeSlots,
  SLOT,
  SPAN_ID_BYTES,
  TRACE_ID_BYTES,
  type AttributeSlots,
  type AttributeValue,
  type DecodedSpan,
} from './span';
import type { PipelineEvent, SpanBatch, TaskResult } from './span-batch';

const ENCODED_KEYS = ATTRIBUTE_KEYS.map((key) => Buffer.from(key));

/**
 * Converts the steps, pipeline events and results of `batch` to spans that another collector decodes to the same batch.
 */
export function listSpansToForward(batch: SpanBatch): DecodedSpan[] {
  return [...batch.steps, ...batch.pipelineEvents.map(toPipelineEventSpan), ...batch.results.map(toResultSpan)];
}

/**
 * Encodes an `ExportTraceServiceRequest`. Only attributes with a slot and tags are written, so nothing else that the
 * original request contained, such as a prompt, can be forwarded.
 */
export function encodeProtobuf(spans: DecodedSpan[]): Buffer {
  // In protobufjs, fork() starts a nested message and ldelim() ends it.
  const writer = protobuf.Writer.create();
  let spanIndex = 0;
  while (spanIndex < spans.length) {
    // Consecutive spans with the same resource share one ResourceSpans message.
    const { resource } = spans[spanIndex]!;
    writer.uint32(FIELD_TAG.resourceSpans).fork();
    writer.uint32(FIELD_TAG.resource).fork();
    writeAttributes(writer, FIELD_TAG.resourceAttributes, resource);
    writer.ldelim();
    writer.uint32(FIELD_TAG.scopeSpans).fork();
    writer.uint32(FIELD_TAG.scope).fork().uint32(FIELD_TAG.scopeName).string(SCOPE_NAME).ldelim();
    while (spans[spanIndex]?.resource === resource) {
      writeSpan(writer, spans[spanIndex]!);
      spanIndex++;
    }
    writer.ldelim().ldelim();
  }
  return writer.finish() as Buffer;
}

/** Encodes an `ExportTraceServiceResponse` that reports a partial success. */
export function encodeExportResponse(rejectedSpanCount: number, errorMessage: string): Uint8Array {
  const writer = protobuf.Writer.create();
  writer.uint32(FIELD_TAG.partialSuccess).fork();
  writer.uint32(FIELD_TAG.rejectedSpans).int64(rejectedSpanCount);
  writer.uint32(FIELD_TAG.errorMessage).string(errorMessage);
  return writer.ldelim().finish();
}

/** Encodes a `google.rpc.Status`, which is the body of an OTLP error response. */
export function encodeStatus(message: string): Uint8Array {
  return protobuf.Writer.create().uint32(FIELD_TAG.statusMessage).string(message).finish();
}

export function decodeStatusMessage(status: Uint8Array): string {
  return readTextField(status, FIELD_TAG.statusMessage);
}

/** Returns `partial_success` of an `ExportTraceServiceResponse`, or undefined if it is absent or malformed. */
export function decodePartialSuccess(
  response: Uint8Array,
): { rejectedSpanCount: number; errorMessage: string } | undefined {
  return runIgnoringErrors(() => {
    const partialSuccess = findField(response, FIELD_TAG.partialSuccess)?.bytes();
    if (!partialSuccess) return undefined;
    return {
      rejectedSpanCount: findField(partialSuccess, FIELD_TAG.rejectedSpans)?.uint32() ?? 0,
      errorMessage: readTextField(partialSuccess, FIELD_TAG.errorMessage),
    };
  });
}

function readTextField(message: Uint8Array, fieldTag: number): string {
  return findField(message, fieldTag)?.string() ?? '';
}

/** Returns a reader that is positioned at the value of the first field of `message` that has `expectedTag`. */
function findField(message: Uint8Array, expectedTag: number): protobuf.Reader | undefined {
  const reader = protobuf.Reader.create(message);
  while (reader.pos < reader.len) {
    const fieldTag = reader.uint32();
    if (fieldTag === expectedTag) return reader;
    reader.skipType(getWireType(fieldTag));
  }
  return undefined;
}

function writeSpan(writer: protobuf.Writer, span: DecodedSpan): void {
  writer.uint32(FIELD_TAG.spans).fork();
  writer.uint32(FIELD_TAG.traceId).bytes(Buffer.from(span.traceId, 'hex'));
  writer.uint32(FIELD_TAG.spanId).bytes(Buffer.from(span.spanId, 'hex'));
  writer.uint32(FIELD_TAG.spanName).string(SCOPE_NAME);
  writeTime(writer, FIELD_TAG.startTime, span.startTimeMs);
  writeTime(writer, FIELD_TAG.endTime, span.endTimeMs);
  writeAttributes(writer, FIELD_TAG.spanAttributes, span.attributes);
  for (const [tagName, tagValue] of Object.entries(span.tags)) {
    writer.uint32(FIELD_TAG.spanAttributes).fork();
    writer.uint32(FIELD_TAG.key).string(TAG_PREFIX + tagName);
    writeValue(writer, tagValue);
    writer.ldelim();
  }
  writer.ldelim();
}

/** Writes a fixed64 number of nanoseconds as its low and high 32 bits. */
function writeTime(writer: protobuf.Writer, fieldTag: number, timeMs: number): void {
  const nanoseconds = BigInt(Math.round(timeMs)) * 1_000_000n;
  writer.uint32(fieldTag);
  writer.fixed32(Number(nanoseconds & 0xffffffffn));
  writer.fixed32(Number(nanoseconds >> 32n));
}

function writeAttributes(writer: protobuf.Writer, fieldTag: number, attributes: AttributeSlots): void {
  for (let slot = 0; slot < attributes.length; slot++) {
    const value = attributes[slot];
    if (value === undefined) continue;
    writer.uint32(fieldTag).fork();
    writer.uint32(FIELD_TAG.key).bytes(ENCODED_KEYS[slot]!);
    writeValue(writer, value);
    writer.ldelim();
  }
}

/** Writes the `value` field of a `KeyValue`. */
function writeValue(writer: protobuf.Writer, value: AttributeValue): void {
  writer.uint32(FIELD_TAG.value).fork();
  if (typeof value === 'string') writer.uint32(FIELD_TAG.stringValue).string(value);
  else if (typeof value === 'boolean') writer.uint32(FIELD_TAG.boolValue).bool(value);
  else if (isUint32(value)) writer.uint32(FIELD_TAG.intValue).uint32(value);
  else writer.uint32(FIELD_TAG.doubleValue).double(value);
  writer.ldelim();
}

function isUint32(value: number): boolean {
  return value === value >>> 0;
}

function toPipelineEventSpan(event: PipelineEvent): DecodedSpan {
  return createZeroDurationSpan(event.service, event.time, {
    eventKind: event.kind,
    eventId: event.id,
    eventCount: event.count,
    eventDetail: event.detail,
  });
}

function toResultSpan(result: TaskResult): DecodedSpan {
  return createZeroDurationSpan(result.service, result.time, {
    resultName: RESULT_EVALUATION_NAME,
    conversationId: result.conversation,
    resultLabel: toResultLabel(result.success),
    resultScore: result.score ?? undefined,
  });
}

function toResultLabel(success: TaskResult['success']): string | undefined {
  if (success === null) return undefined;
  return success ? 'pass' : 'fail';
}

function createZeroDurationSpan(
  service: string,
  timeMs: number,
  attributes: Partial<Record<keyof typeof SLOT, AttributeValue>>,
): DecodedSpan {
  const resource = createAttributeSlots();
  resource[SLOT.service] = service;
  const values = createAttributeSlots();
  for (const [name, value] of Object.entries(attributes)) values[SLOT[name as keyof typeof SLOT]] = value;
  return {
    resource,
    traceId: generateRandomId(TRACE_ID_BYTES),
    spanId: generateRandomId(SPAN_ID_BYTES),
    startTimeMs: timeMs,
    endTimeMs: timeMs,
    attributes: values,
    tags: NO_TAGS,
  };
}
