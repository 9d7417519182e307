// Decodes OTLP/JSON trace requests into a SpanBatch.
import { getErrorMessage, InputTooLargeError, InvalidInputError } from '../../common/errors';
import { LIMITS } from '../../common/limits';
import { asArray, asObject, NO_TAGS, SCOPE_NAME, type JsonObject } from '../../instrumentation/internal';
import {
  createAttributeSlots,
  toMilliseconds,
  UNSUPPORTED_VALUE,
  type AttributeSlots,
  type AttributeValue,
  type DecodedSpan,
} from './span';
import { SpanBatch } from './span-batch';

const OPENING_BRACKET = '['.charCodeAt(0);
const OPENING_BRACE = '{'.charCodeAt(0);

/**
 * Adds the spans of an OTLP/JSON request body to `batch`.
 * @throws InvalidInputError if `body` is malformed or exceeds a limit.
 */
export function decodeJson(body: Buffer, batch = new SpanBatch()): SpanBatch {
  if (body.length === 0) return batch;
  checkObjectCount(body);
  let request: unknown;
  try {
    // trimStart() also removes a byte order mark, which JSON.parse rejects.
    request = JSON.parse(body.toString().trimStart());
  } catch (error) {
    throw new InvalidInputError(`not valid JSON${describeJsonErrorPosition(error)}`);
  }
  return readJsonRequest(request, batch);
}

/**
 * Returns a message suffix with the position of a JSON.parse error, or '' if the position is unknown.
 * V8's own message must not be shown, because it quotes the input, which may be a prompt.
 */
export function describeJsonErrorPosition(error: unknown): string {
  const message = getErrorMessage(error);
  const position = /position (\d+)/.exec(message)?.[1];
  if (position) return ` at character ${position}`;
  return /end of JSON/.test(message) ? ': unexpected end of input' : '';
}

/** Adds the spans of a parsed OTLP/JSON `ExportTraceServiceRequest` to `batch`. */
export function readJsonRequest(request: unknown, batch: SpanBatch): SpanBatch {
  const root = asObject(request);
  if (!root) throw new InvalidInputError('not OTLP/JSON: the body must be an object');
  for (const resourceSpans of getObjectArray(root, 'resourceSpans')) {
    const resource = readAttributes(asObject(resourceSpans.resource) ?? {}, batch, true);
    for (const scopeSpans of getObjectArray(resourceSpans, 'scopeSpans')) {
      const isAdvisorscopeScope = asObject(scopeSpans.scope)?.name === SCOPE_NAME;
      for (const jsonSpan of getObjectArray(scopeSpans, 'spans')) {
        batch.addSpan(readSpan(jsonSpan, resource, batch), isAdvisorscopeScope);
      }
    }
  }
  return batch;
}

function getObjectArray(parent: JsonObject, fieldName: string): JsonObject[] {
  const items = parent[fieldName] ?? [];
  if (!Array.isArray(items) || !items.every(asObject)) {
    throw new InvalidInputError(`not OTLP/JSON: ${fieldName} must be a list of objects`);
  }
  return items as JsonObject[];
}

function readSpan(jsonSpan: JsonObject, resource: AttributeSlots, batch: SpanBatch): DecodedSpan {
  return {
    resource,
    traceId: readId(jsonSpan.traceId),
    spanId: readId(jsonSpan.spanId),
    startTimeMs: toMilliseconds(readNumber(jsonSpan.startTimeUnixNano ?? 0)),
    endTimeMs: toMilliseconds(readNumber(jsonSpan.endTimeUnixNano ?? 0)),
    attributes: readAttributes(jsonSpan, batch, false),
    tags: NO_TAGS,
  };
}

/** Reads the `attributes` of a span or a resource. */
function readAttributes({ attributes }: JsonObject, batch: SpanBatch, isResource: boolean): AttributeSlots {
  const slots = createAttributeSlots();
  if (!Array.isArray(attributes)) return slots;
  for (const attribute of attributes as Array<JsonObject | null>) {
    const anyValue = asObject(attribute?.value);
    checkNestingDepth(anyValue, 1);
    const key = attribute?.key;
    if (typeof key === 'string') batch.setAttribute(slots, key, readValue(anyValue ?? {}), isResource);
  }
  return slots;
}

/** Reads an OTLP `AnyValue`. Returns undefined if it is empty. */
function readValue(anyValue: JsonObject): AttributeValue | undefined {
  if (typeof anyValue.stringValue === 'string') return anyValue.stringValue;
  const numericValue = anyValue.intValue ?? anyValue.doubleValue;
  if (numericValue !== undefined) return readNumber(numericValue);
  if (typeof anyValue.boolValue === 'boolean') return anyValue.boolValue;
  return Object.keys(anyValue).length === 0 ? undefined : UNSUPPORTED_VALUE;
}

/** OTLP/JSON encodes a 64-bit integer as either a number or a decimal string. */
function readNumber(value: unknown): number {
  if (typeof value === 'number') return value;
  return typeof value === 'string' && value !== '' ? Number(value) : UNSUPPORTED_VALUE;
}

function readId(value: unknown): string {
  return typeof value === 'string' ? value.toLowerCase() : '';
}

function checkNestingDepth(anyValue: JsonObject | undefined, depth: number): void {
  const arrayValue = asObject(anyValue?.arrayValue);
  const kvlistValue = asObject(anyValue?.kvlistValue);
  if (!arrayValue && !kvlistValue) return;
  if (depth >= LIMITS.nestingDepth) {
    throw new InvalidInputError(`attribute values are nested more than ${LIMITS.nestingDepth} levels deep`);
  }
  for (const item of asArray(arrayValue?.values)) checkNestingDepth(asObject(item), depth + 1);
  for (const keyValue of asArray(kvlistValue?.values))
    checkNestingDepth(asObject(asObject(keyValue)?.value), depth + 1);
}

/** Runs before JSON.parse, which would allocate gigabytes of objects for a few megabytes of brackets. */
function checkObjectCount(body: Buffer): void {
  if (body.length <= LIMITS.jsonObjectCount) return;
  let objectCount = 0;
  for (let index = 0; index < body.length; index++) {
    if (body[index] === OPENING_BRACE || body[index] === OPENING_BRACKET) objectCount++;
  }
  if (objectCount > LIMITS.jsonObjectCount) {
    throw new InputTooLargeError(`too many JSON objects (over ${LIMITS.jsonObjectCount}); send smaller batches`);
  }
}
