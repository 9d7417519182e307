import protobuf from 'protobufjs/minimal.js';

/** A query result in ClickHouse's JSON output format. */
interface JsonResult {
  meta: Array<{ name: string; type: string }>;
  data: any[];
}

/**
 * Encodes a query result as one block of ClickHouse's Native format, for the Go client in the stock OpenTelemetry
 * Collector. That client queries only strings and small integers, so no other column type is supported.
 * The protobuf writer serves only as an encoder of varints, fixed-width integers and length-prefixed strings.
 */
export function encodeNativeBlock({ meta: columns, data: rows }: JsonResult) {
  const writer = protobuf.Writer.create();
  // BlockInfo: field 1 (is_overflows) is false, field 2 (bucket_num) is -1, and field number 0 ends the list.
  writer.uint32(1).uint32(0);
  writer.uint32(2).sfixed32(-1);
  writer.uint32(0);
  writer.uint32(columns.length).uint32(rows.length);
  for (const { name, type } of columns) {
    // The 0 means that the column has no custom serialization.
    writer.string(name).string(type).uint32(0);
    for (const row of rows) {
      if (type === 'String') writer.string(row[name]);
      else if (type === 'UInt32') writer.fixed32(row[name]);
      else writer.uint32(row[name]);
    }
  }
  return writer.finish();
}
