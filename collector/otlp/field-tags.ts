// A protobuf field tag is `(fieldNumber << 3) | wireType`: https://protobuf.dev/programming-guides/encoding/#structure
// Field tags are unrelated to the user-defined tags of a call.

const WIRE_TYPE_BITS = 3;
const WIRE_TYPE_MASK = 0b111;
const WIRE_TYPE = { varint: 0, fixed64: 1, lengthDelimited: 2 };

const toVarintTag = (fieldNumber: number): number => (fieldNumber << WIRE_TYPE_BITS) | WIRE_TYPE.varint;
const toFixed64Tag = (fieldNumber: number): number => (fieldNumber << WIRE_TYPE_BITS) | WIRE_TYPE.fixed64;
const toLengthDelimitedTag = (fieldNumber: number): number =>
  (fieldNumber << WIRE_TYPE_BITS) | WIRE_TYPE.lengthDelimited;

export function getFieldNumber(fieldTag: number): number {
  return fieldTag >>> WIRE_TYPE_BITS;
}

export function getWireType(fieldTag: number): number {
  return fieldTag & WIRE_TYPE_MASK;
}

/** Field tags from opentelemetry-proto's trace.proto, common.proto and trace_service.proto, and google.rpc.Status. */
export const FIELD_TAG = {
  resourceSpans: toLengthDelimitedTag(1),
  resource: toLengthDelimitedTag(1),
  scopeSpans: toLengthDelimitedTag(2),
  resourceAttributes: toLengthDelimitedTag(1),
  scope: toLengthDelimitedTag(1),
  spans: toLengthDelimitedTag(2),
  scopeName: toLengthDelimitedTag(1),
  traceId: toLengthDelimitedTag(1),
  spanId: toLengthDelimitedTag(2),
  spanName: toLengthDelimitedTag(5),
  startTime: toFixed64Tag(7),
  endTime: toFixed64Tag(8),
  spanAttributes: toLengthDelimitedTag(9),
  key: toLengthDelimitedTag(1),
  value: toLengthDelimitedTag(2),
  stringValue: toLengthDelimitedTag(1),
  boolValue: toVarintTag(2),
  intValue: toVarintTag(3),
  doubleValue: toFixed64Tag(4),
  arrayValue: toLengthDelimitedTag(5),
  kvlistValue: toLengthDelimitedTag(6),
  bytesValue: toLengthDelimitedTag(7),
  /** `ArrayValue.values` and `KeyValueList.values`. */
  nestedValues: toLengthDelimitedTag(1),
  partialSuccess: toLengthDelimitedTag(1),
  rejectedSpans: toVarintTag(1),
  errorMessage: toLengthDelimitedTag(2),
  statusMessage: toLengthDelimitedTag(2),
} as const;
