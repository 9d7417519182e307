// The in-memory form of a decoded span. Attribute values are kept in an array instead of a map: each attribute that
// the collector reads has a fixed array index, called its slot.
import { ATTR, RESOURCE_ATTR, type Tags } from '../../instrumentation/internal';

export const TRACE_ID_BYTES = 16;
export const SPAN_ID_BYTES = 8;

export type AttributeValue = string | number | boolean;

/** Replaces a value of a type that no known attribute has (array, key-value list or bytes). It fails validation. */
export const UNSUPPORTED_VALUE = Number.NaN;

// The attributes named here are exported for other tracing backends. The collector does not store them.
const {
  operation,
  timeToFirstChunk,
  finishReasons,
  serverAddress,
  serverPort,
  attempts,
  stopReason,
  redacted,
  totalInput,
  totalOutput,
  totalCacheRead,
  totalCacheWrite,
  ...STORED_ATTRIBUTES
} = ATTR;

/**
 * The allowlist of attributes.
 * The decoders skip all others, including the prompts that other instrumentations record.
 */
const DECODED_ATTRIBUTES = {
  ...STORED_ATTRIBUTES,
  ...RESOURCE_ATTR,
  legacyProvider: 'gen_ai.system',
  openInferenceProvider: 'llm.system',
};

/** The attribute key of each slot. */
export const ATTRIBUTE_KEYS: readonly string[] = Object.values(DECODED_ATTRIBUTES);

/** The index of each attribute in `AttributeSlots`. */
export const SLOT = Object.fromEntries(Object.keys(DECODED_ATTRIBUTES).map((name, slot) => [name, slot])) as Record<
  keyof typeof DECODED_ATTRIBUTES,
  number
>;

export const SLOT_BY_KEY: ReadonlyMap<unknown, number> = new Map(ATTRIBUTE_KEYS.map((key, slot) => [key, slot]));

/** User-defined tags as received, before the limits on their number and length are applied. */
export type RawTags = Array<[name: string, value: AttributeValue | undefined]>;

/** Attribute values by slot. Tags are listed separately, because their names are not known in advance. */
export type AttributeSlots = Array<AttributeValue | undefined> & { tags?: RawTags };

const EMPTY_SLOTS: AttributeSlots = ATTRIBUTE_KEYS.map(() => undefined);

export function createAttributeSlots(): AttributeSlots {
  return EMPTY_SLOTS.slice();
}

export function addRawTag(slots: AttributeSlots, name: string, value: AttributeValue | undefined): void {
  slots.tags ??= [];
  slots.tags.push([name, value]);
}

/** The output of the JSON and protobuf decoders. IDs are hexadecimal, and times are epoch milliseconds. */
export interface DecodedSpan {
  resource: AttributeSlots;
  traceId: string;
  spanId: string;
  startTimeMs: number;
  endTimeMs: number;
  attributes: AttributeSlots;
  /** The resource's tags, overridden by the span's. Empty until `SpanBatch` accepts the span. */
  tags: Tags;
}

export function toMilliseconds(nanoseconds: number): number {
  return Math.round(nanoseconds / 1e6);
}

export function getServiceName(resource: AttributeSlots): string {
  return String(resource[SLOT.service] ?? 'unknown_service');
}
