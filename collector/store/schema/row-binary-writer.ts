import type { ColumnTypes } from './columns';

const UUID_BYTES = 16;
const MAX_ASCII_CODE = 127;
/** A string's length is a LEB128 varint. Each byte holds seven bits, and its high bit says that another byte follows. */
const MAX_ONE_BYTE_VARINT = 127;
const VARINT_CONTINUATION_BIT = 128;
/** Enough for a string of up to 2 MiB. */
const RESERVED_VARINT_BYTES = 3;
const MAX_UTF8_BYTES_PER_CODE_UNIT = 3;

/** Encodes values in ClickHouse's RowBinary format, into a buffer that grows as needed. */
export class RowBinaryWriter {
  private bytes: Buffer;
  private view: DataView;
  private offset = 0;
  /** Where each tags object was first encoded. Many rows share one object, and copying is faster than encoding. */
  private readonly encodedTagRanges = new Map<object, { start: number; end: number }>();

  constructor(initialCapacityBytes: number) {
    this.bytes = Buffer.allocUnsafe(initialCapacityBytes);
    this.view = new DataView(this.bytes.buffer, this.bytes.byteOffset);
  }

  writeValue(type: keyof ColumnTypes, value: ColumnTypes[keyof ColumnTypes]): void {
    switch (type) {
      case 'text':
        return this.writeString(value as string);
      case 'byte':
        return this.writeUInt8(value as number);
      case 'count':
        return this.writeUInt32(value as number);
      case 'short':
        return this.writeUInt16(value as number);
      case 'optionalCount':
        return this.writeNullableUInt32(value as number | null);
      case 'time':
        return this.writeUInt64(BigInt(value as number));
      case 'uuid':
        return this.writeUuid(value as string);
      case 'tags':
        return this.writeTags(value as Record<string, string>);
    }
  }

  writeUInt8(value: number): void {
    this.reserveBytes(1);
    this.bytes[this.offset++] = value;
  }

  writeUInt64(value: bigint): void {
    this.reserveBytes(8);
    this.view.setBigUint64(this.offset, value, true);
    this.offset += 8;
  }

  writeString(value: string): void {
    this.reserveBytes(RESERVED_VARINT_BYTES + MAX_UTF8_BYTES_PER_CODE_UNIT * value.length);
    if (this.tryWriteShortAscii(value)) return;
    let remainingBits = Buffer.byteLength(value);
    while (remainingBits > MAX_ONE_BYTE_VARINT) {
      this.bytes[this.offset++] = (remainingBits & MAX_ONE_BYTE_VARINT) | VARINT_CONTINUATION_BIT;
      remainingBits >>>= 7;
    }
    this.bytes[this.offset++] = remainingBits;
    this.offset += this.bytes.write(value, this.offset);
  }

  /** Returns the encoded bytes, without copying them. */
  getBytes(): Buffer {
    return this.bytes.subarray(0, this.offset);
  }

  /** The fast path of `writeString`. Nearly all values are short ASCII, which a loop copies faster than Buffer#write. */
  private tryWriteShortAscii(value: string): boolean {
    const { length } = value;
    if (length > MAX_ONE_BYTE_VARINT) return false;
    const { bytes, offset } = this;
    for (let index = 0; index < length; index++) {
      const code = value.charCodeAt(index);
      if (code > MAX_ASCII_CODE) return false;
      bytes[offset + 1 + index] = code;
    }
    bytes[offset] = length;
    this.offset += 1 + length;
    return true;
  }

  private writeUInt16(value: number): void {
    this.reserveBytes(2);
    this.view.setUint16(this.offset, value, true);
    this.offset += 2;
  }

  private writeUInt32(value: number): void {
    this.reserveBytes(4);
    this.view.setUint32(this.offset, value, true);
    this.offset += 4;
  }

  private writeNullableUInt32(value: number | null): void {
    this.writeUInt8(Number(value === null));
    if (value !== null) this.writeUInt32(value);
  }

  /** RowBinary stores a UUID as two little-endian 64-bit halves. `hex` may contain hyphens. */
  private writeUuid(hex: string): void {
    this.reserveBytes(UUID_BYTES);
    this.bytes.write(hex.length > 2 * UUID_BYTES ? hex.replaceAll('-', '') : hex, this.offset, 'hex');
    this.bytes.subarray(this.offset, this.offset + UUID_BYTES).swap64();
    this.offset += UUID_BYTES;
  }

  /** Writes a Map(String, String), sorted by key. The entry count must fit in a one-byte varint. */
  private writeTags(tags: Record<string, string>): void {
    const encodedRange = this.encodedTagRanges.get(tags);
    if (encodedRange) {
      const { start, end } = encodedRange;
      this.reserveBytes(end - start);
      for (let index = start; index < end; index++) this.bytes[this.offset++] = this.bytes[index]!;
      return;
    }
    const start = this.offset;
    const keys = Object.keys(tags).toSorted();
    this.writeUInt8(keys.length);
    for (const key of keys) {
      this.writeString(key);
      this.writeString(tags[key]!);
    }
    this.encodedTagRanges.set(tags, { start, end: this.offset });
  }

  private reserveBytes(byteCount: number): void {
    if (this.offset + byteCount <= this.bytes.length) return;
    const largerBuffer = Buffer.allocUnsafe(2 * (this.offset + byteCount));
    this.bytes.copy(largerBuffer, 0, 0, this.offset);
    this.bytes = largerBuffer;
    this.view = new DataView(largerBuffer.buffer, largerBuffer.byteOffset);
  }
}
