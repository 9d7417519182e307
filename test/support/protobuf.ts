import protobuf from 'protobufjs';

/** The OTLP trace schema for protobufjs's reflection-based codec, which is independent of the collector's codec. */
const { root } = protobuf.parse(`syntax = "proto3";
  message Request { repeated ResourceSpans resource_spans = 1; }
  message ResourceSpans { Resource resource = 1; repeated ScopeSpans scope_spans = 2; string schema_url = 3; }
  message Resource { repeated KeyValue attributes = 1; uint32 dropped_attributes_count = 2; }
  message ScopeSpans { Scope scope = 1; repeated Span spans = 2; }
  message Scope { string name = 1; string version = 2; }
  message Span {
    bytes trace_id = 1; bytes span_id = 2; bytes parent_span_id = 4; string name = 5; int32 kind = 6;
    fixed64 start_time_unix_nano = 7; fixed64 end_time_unix_nano = 8; repeated KeyValue attributes = 9;
    repeated Event events = 11; Status status = 15; fixed32 flags = 16;
  }
  message Event { fixed64 time_unix_nano = 1; string name = 2; repeated KeyValue attributes = 3; }
  message Status { string message = 2; int32 code = 3; }
  message KeyValue { string key = 1; AnyValue value = 2; }
  message AnyValue { oneof value {
    string string_value = 1; bool bool_value = 2; int64 int_value = 3; double double_value = 4;
    ArrayValue array_value = 5; KeyValueList kvlist_value = 6; bytes bytes_value = 7;
  } }
  message ArrayValue { repeated AnyValue values = 1; }
  message KeyValueList { repeated KeyValue values = 1; }
  message Response { Partial partial_success = 1; }
  message Partial { int64 rejected_spans = 1; string error_message = 2; }`);

export const OTLP_MESSAGE_TYPES = {
  request: root.lookupType('Request'),
  response: root.lookupType('Response'),
  status: root.lookupType('Status'),
};

const ID_FIELD_PATTERN = /("(?:trace|span|parentSpan)Id":\s*")(\w*)/g;

/** Converts an OTLP/JSON trace request to its protobuf encoding. */
export function toProtobuf(json: string) {
  // OTLP/JSON encodes trace and span IDs as hex, but protobufjs expects base64 for `bytes` fields.
  const jsonWithBase64Ids = json.replace(
    ID_FIELD_PATTERN,
    (_, fieldPrefix: string, hexId: string) => fieldPrefix + Buffer.from(hexId, 'hex').toString('base64'),
  );
  const request = OTLP_MESSAGE_TYPES.request.fromObject(JSON.parse(jsonWithBase64Ids));
  return Buffer.from(OTLP_MESSAGE_TYPES.request.encode(request).finish());
}
