// Decodes OTLP protobuf trace requests into a SpanBatch. This is the collector's hot path, so the decoder reads the
// wire format directly and allocates nothing for attributes that are not stored.
import protobuf from 'protobufjs/minimal.js';
import { getErrorMessage, InvalidInputError } from '../../common/errors';
import { LIMITS } from '../../common/limits';
import { NO_TAGS, SCOPE_NAME, TAG_PREFIX } from '../../instrumentation/internal';
import { FIELD_TAG, getFieldNumber, getWireType } from './field-tags';
import {
  addRawTag,
  ATTRIBUTE_KEYS,
  createAttributeSlots,
  SLOT,
  toMilliseconds,
  UNSUPPORTED_VALUE,
  type AttributeSlots,
  type AttributeValue,
  type DecodedSpan,
} from './span';
import { SpanBatch } from './span-batch';

const ENCODED_KEYS = ATTRIBUTE_KEYS.map((key) => Buffer.from(key));
const ENCODED_KEY_VIEWS = ENCODED_KEYS.map(toDataView);
const CALL_SPAN_NAME_PREFIX_VIEW = toDataView(Buffer.from('chat '));
const USER_TAG_PREFIX_VIEW = toDataView(Buffer.from(TAG_PREFIX));

const NO_SLOT = -1;
/** The string cache has one entry for each attribute slot, and this additional entry for all tag values. */
const USER_TAG_CACHE_SLOT = ATTRIBUTE_KEYS.length;
const STRING_CACHE_SIZE = USER_TAG_CACHE_SLOT + 1;
/** The nesting depth of an attribute's own value. */
const TOP_LEVEL_DEPTH = 1;

/** A power of two, so that a bit mask can replace the modulo. */
const HASH_TABLE_SIZE = 1024;
/** `hashKey` reads the third byte from the end. No known key is shorter. */
const MIN_KEY_BYTES = 3;
/**
 * A hash table from the bytes of an attribute key to its slot, so that a lookup does not decode the key to a string.
 */
const SLOTS_BY_KEY_HASH: number[][] = Array.from({ length: HASH_TABLE_SIZE }, () => []);
for (const [slot, key] of ENCODED_KEYS.entries()) SLOTS_BY_KEY_HASH[hashKey(key, 0, key.length)]!.push(slot);

function toDataView(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Hashes only the length and two bytes near the end, because attribute keys share long prefixes. */
function hashKey(bytes: Buffer, start: number, end: number): number {
  return ((end - start) * 37 + bytes[end - 1]! * 11 + bytes[end - 3]!) & (HASH_TABLE_SIZE - 1);
}

/**
 * Adds the spans of a protobuf `ExportTraceServiceRequest` to `batch`.
 * @throws InvalidInputError if `body` is malformed or exceeds a limit.
 */
export function decodeProtobuf(body: Buffer, batch = new SpanBatch()): SpanBatch {
  try {
    new RequestDecoder(body, batch).readRequest();
    return batch;
  } catch (error) {
    if (error instanceof InvalidInputError) throw error;
    throw new InvalidInputError(`not OTLP protobuf: ${getErrorMessage(error)}`);
  }
}

/** Decodes one request. Every `start` and `end` is a byte offset in `body`, and `end` is exclusive. */
class RequestDecoder {
  private readonly reader: protobuf.Reader;
  private readonly bodyView: DataView;
  // Consecutive spans repeat most string values, so the last string of each slot is cached with its range in `body`.
  private readonly cachedStrings: string[] = Array<string>(STRING_CACHE_SIZE).fill('');
  private readonly cachedStringStarts = new Uint32Array(STRING_CACHE_SIZE);
  private readonly cachedStringLengths = new Uint32Array(STRING_CACHE_SIZE);
  /** The offset of the next occurrence of the step index attribute's key, or `body.length` if there is none. */
  private nextStepIndexKeyOffset = 0;

  constructor(
    private readonly body: Buffer,
    private readonly batch: SpanBatch,
  ) {
    this.reader = protobuf.Reader.create(body);
    this.bodyView = toDataView(body);
  }

  readRequest(): void {
    this.visitFields(this.body.length, FIELD_TAG.resourceSpans, (end) => {
      // Protobuf fields may be in any order, so the resource is read in a separate pass, before the spans.
      const resource = this.readResource(end);
      this.visitFields(end, FIELD_TAG.scopeSpans, (scopeSpansEnd) => this.readScopeSpans(scopeSpansEnd, resource));
    });
  }

  private readResource(resourceSpansEnd: number): AttributeSlots {
    const resource = createAttributeSlots();
    this.visitFields(resourceSpansEnd, FIELD_TAG.resource, (resourceEnd) => {
      this.visitFields(resourceEnd, FIELD_TAG.resourceAttributes, (attributeEnd) => {
        this.readAttribute(attributeEnd, resource, true);
      });
    });
    return resource;
  }

  private readScopeSpans(end: number, resource: AttributeSlots): void {
    const isAdvisorscopeScope = this.readScopeName(end) === SCOPE_NAME;
    this.visitFields(end, FIELD_TAG.spans, (spanEnd) => {
      // addSpan would only count a call span, so decoding it is skipped.
      if (isAdvisorscopeScope && this.isCallSpan(spanEnd)) this.batch.acceptedCount++;
      else this.batch.addSpan(this.readSpan(spanEnd, resource), isAdvisorscopeScope);
    });
  }

  private readScopeName(scopeSpansEnd: number): string {
    let scopeName = '';
    this.visitFields(scopeSpansEnd, FIELD_TAG.scope, (scopeEnd) => {
      this.visitFields(scopeEnd, FIELD_TAG.scopeName, (nameEnd) => {
        scopeName = this.body.toString('utf8', this.reader.pos, nameEnd);
      });
    });
    return scopeName;
  }

  /**
   * Detects a call span, the parent of a call's step spans, without decoding its attributes or moving the reader.
   * Nearly half of advisorscope's spans are call spans, and only step spans are stored.
   */
  private isCallSpan(end: number): boolean {
    const start = this.reader.pos;
    const hasCallName = this.hasCallSpanName(end);
    this.reader.pos = start;
    if (!hasCallName) return false;
    // A span processor may have renamed a step span, so the span must also have no step index attribute.
    if (this.nextStepIndexKeyOffset < start) {
      const keyOffset = this.body.indexOf(ENCODED_KEYS[SLOT.stepIndex]!, start);
      this.nextStepIndexKeyOffset = keyOffset === -1 ? this.body.length : keyOffset;
    }
    return this.nextStepIndexKeyOffset >= end;
  }

  private hasCallSpanName(spanEnd: number): boolean {
    const { reader } = this;
    while (reader.pos < spanEnd) {
      const fieldTag = reader.uint32();
      if (fieldTag === FIELD_TAG.spanName) {
        const nameEnd = this.readFieldEnd(spanEnd);
        return this.hasPrefix(reader.pos, nameEnd, CALL_SPAN_NAME_PREFIX_VIEW);
      }
      this.skipField(fieldTag);
    }
    return false;
  }

  private readSpan(end: number, resource: AttributeSlots): DecodedSpan {
    const { reader } = this;
    const span: DecodedSpan = {
      resource,
      traceId: '',
      spanId: '',
      startTimeMs: 0,
      endTimeMs: 0,
      attributes: createAttributeSlots(),
      tags: NO_TAGS,
    };
    while (reader.pos < end) {
      const fieldTag = reader.uint32();
      if (fieldTag === FIELD_TAG.spanAttributes) this.readAttribute(this.readFieldEnd(end), span.attributes, false);
      else if (fieldTag === FIELD_TAG.traceId) span.traceId = this.readHexId(end);
      else if (fieldTag === FIELD_TAG.spanId) span.spanId = this.readHexId(end);
      else if (fieldTag === FIELD_TAG.startTime) span.startTimeMs = this.readTimeMs();
      else if (fieldTag === FIELD_TAG.endTime) span.endTimeMs = this.readTimeMs();
      else this.skipField(fieldTag);
    }
    this.checkMessageEnd(end);
    return span;
  }

  /**
   * Reads a `KeyValue` into `slots`, by the rules of `SpanBatch.setAttribute`.
   * The value is decoded last, because it may precede the key.
   */
  private readAttribute(end: number, slots: AttributeSlots, isResource: boolean): void {
    const { reader } = this;
    let slot = NO_SLOT;
    let userTagName: string | undefined;
    let valueStart = end;
    let valueEnd = end;
    while (reader.pos < end) {
      const fieldTag = reader.uint32();
      if (fieldTag === FIELD_TAG.key) {
        const keyEnd = this.readFieldEnd(end);
        slot = this.findSlot(reader.pos, keyEnd);
        if (isResource || (slot === NO_SLOT && this.hasPrefix(reader.pos, keyEnd, USER_TAG_PREFIX_VIEW))) {
          userTagName = this.batch.getTagName(this.body.toString('utf8', reader.pos, keyEnd), isResource);
        }
        reader.pos = keyEnd;
      } else if (fieldTag === FIELD_TAG.value) {
        valueEnd = this.readFieldEnd(end);
        valueStart = reader.pos;
        reader.pos = valueEnd;
      } else {
        this.skipField(fieldTag);
      }
    }
    this.checkMessageEnd(end);

    reader.pos = valueStart;
    const value = this.readValue(valueEnd, userTagName === undefined ? slot : USER_TAG_CACHE_SLOT, TOP_LEVEL_DEPTH);
    if (userTagName !== undefined) addRawTag(slots, userTagName, value);
    if (slot !== NO_SLOT) slots[slot] = value;
    reader.pos = end;
  }

  /** Reads an `AnyValue`. If `cacheSlot` is NO_SLOT, the value is only validated, and a string is not decoded. */
  private readValue(end: number, cacheSlot: number, depth: number): AttributeValue | undefined {
    if (depth > LIMITS.nestingDepth) {
      throw new InvalidInputError(`attribute values are nested more than ${LIMITS.nestingDepth} levels deep`);
    }
    const { reader } = this;
    let value: AttributeValue | undefined;
    while (reader.pos < end) {
      const fieldTag = reader.uint32();
      switch (fieldTag) {
        case FIELD_TAG.stringValue:
          value = this.readString(this.readFieldEnd(end), cacheSlot);
          break;
        case FIELD_TAG.intValue:
          value = this.readInteger();
          break;
        case FIELD_TAG.boolValue:
          value = reader.bool();
          break;
        case FIELD_TAG.doubleValue:
          value = reader.double();
          break;
        case FIELD_TAG.arrayValue:
        case FIELD_TAG.kvlistValue:
        case FIELD_TAG.bytesValue:
          this.skipUnsupportedValue(fieldTag, this.readFieldEnd(end), depth + 1);
          value = UNSUPPORTED_VALUE;
          break;
        default:
          this.skipField(fieldTag);
      }
    }
    this.checkMessageEnd(end);
    return value;
  }

  /** Skips an array, a key-value list or bytes. Nested values are still validated against the nesting limit. */
  private skipUnsupportedValue(fieldTag: number, end: number, depth: number): void {
    const validateValue = (valueEnd: number): void => {
      this.readValue(valueEnd, NO_SLOT, depth);
    };
    if (fieldTag === FIELD_TAG.arrayValue) {
      this.visitFields(end, FIELD_TAG.nestedValues, validateValue);
    } else if (fieldTag === FIELD_TAG.kvlistValue) {
      this.visitFields(end, FIELD_TAG.nestedValues, (keyValueEnd) => {
        this.visitFields(keyValueEnd, FIELD_TAG.value, validateValue);
      });
    }
    this.reader.pos = end;
  }

  private readString(end: number, cacheSlot: number): string {
    const start = this.reader.pos;
    this.reader.pos = end;
    if (cacheSlot === NO_SLOT) return '';
    const isCached =
      this.cachedStringLengths[cacheSlot] === end - start &&
      this.hasEqualBytes(start, end, this.bodyView, this.cachedStringStarts[cacheSlot]!);
    if (!isCached) {
      this.cachedStrings[cacheSlot] = this.body.toString('utf8', start, end);
      this.cachedStringStarts[cacheSlot] = start;
      this.cachedStringLengths[cacheSlot] = end - start;
    }
    return this.cachedStrings[cacheSlot]!;
  }

  private readInteger(): number {
    const { reader } = this;
    const start = reader.pos;
    const uint32Value = reader.uint32();
    // A varint of up to 4 bytes has at most 28 bits, so uint32() is exact. It is faster than int64(), which allocates.
    if (reader.pos - start <= 4) return uint32Value;
    reader.pos = start;
    const { low, high } = reader.int64();
    return high * 2 ** 32 + (low >>> 0);
  }

  /** Reads a fixed64 number of nanoseconds. */
  private readTimeMs(): number {
    const lowBits = this.reader.fixed32();
    const highBits = this.reader.fixed32();
    return toMilliseconds(lowBits + highBits * 2 ** 32);
  }

  private readHexId(spanEnd: number): string {
    const end = this.readFieldEnd(spanEnd);
    const hexId = this.body.toString('hex', this.reader.pos, end);
    this.reader.pos = end;
    return hexId;
  }

  /** Returns the slot of the attribute key at [start, end), or NO_SLOT. */
  private findSlot(start: number, end: number): number {
    const keyLength = end - start;
    if (keyLength < MIN_KEY_BYTES) return NO_SLOT;
    for (const slot of SLOTS_BY_KEY_HASH[hashKey(this.body, start, end)]!) {
      if (ENCODED_KEYS[slot]!.length === keyLength && this.hasEqualBytes(start, end, ENCODED_KEY_VIEWS[slot]!, 0)) {
        return slot;
      }
    }
    return NO_SLOT;
  }

  private hasPrefix(start: number, end: number, prefix: DataView): boolean {
    const prefixEnd = start + prefix.byteLength;
    return prefixEnd <= end && this.hasEqualBytes(start, prefixEnd, prefix, 0);
  }

  /** Compares [start, end) of the body with the same number of bytes of `other`, from `otherStart`. */
  private hasEqualBytes(start: number, end: number, other: DataView, otherStart: number): boolean {
    const { bodyView } = this;
    // Compares backwards, 4 bytes at a time, because attribute keys and most IDs share a prefix and differ at the end.
    let offset = end - start;
    while (offset >= 4) {
      offset -= 4;
      if (bodyView.getInt32(start + offset) !== other.getInt32(otherStart + offset)) return false;
    }
    while (offset > 0) {
      offset--;
      if (bodyView.getUint8(start + offset) !== other.getUint8(otherStart + offset)) return false;
    }
    return true;
  }

  /**
   * Calls `onField` for each length-delimited field with `expectedTag`, with the reader at the start of the field's
   * content. Restores the reader's position afterwards, so that the same message can be scanned for another field.
   */
  private visitFields(messageEnd: number, expectedTag: number, onField: (fieldEnd: number) => void): void {
    const { reader } = this;
    const messageStart = reader.pos;
    while (reader.pos < messageEnd) {
      const fieldTag = reader.uint32();
      if (fieldTag !== expectedTag) {
        this.skipField(fieldTag);
        continue;
      }
      const fieldEnd = this.readFieldEnd(messageEnd);
      onField(fieldEnd);
      reader.pos = fieldEnd;
    }
    this.checkMessageEnd(messageEnd);
    reader.pos = messageStart;
  }

  private skipField(fieldTag: number): void {
    if (getFieldNumber(fieldTag) === 0) throw new Error(`invalid field number 0 at byte ${this.reader.pos - 1}`);
    this.reader.skipType(getWireType(fieldTag));
  }

  /** Reads the length prefix of a length-delimited field, and returns the offset at which the field ends. */
  private readFieldEnd(messageEnd: number): number {
    const fieldLength = this.reader.uint32();
    const fieldEnd = this.reader.pos + fieldLength;
    if (fieldEnd > messageEnd) throw new Error(`the field at byte ${this.reader.pos} is truncated`);
    return fieldEnd;
  }

  private checkMessageEnd(messageEnd: number): void {
    if (this.reader.pos !== messageEnd) {
      throw new Error(`a field extends past the end of its message at byte ${messageEnd}`);
    }
  }
}
