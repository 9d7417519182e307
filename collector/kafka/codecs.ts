// Decompresses the record batches that other producers, such as the OpenTelemetry Collector, write to the topic.
// Output is limited to MAX_DECOMPRESSED_BYTES per record batch, and further batches of a fetch are deferred once the
// fetch reaches that size, so that a decompression bomb cannot exhaust memory.
import { createRequire } from 'node:module';
import { gunzipSync } from 'node:zlib';
import { Decompress } from 'fzstd';
import lz4 from 'lz4js';
import snappy from 'snappyjs';
import { MAX_DECOMPRESSED_BYTES, PLACEHOLDER_RECORD_VALUE } from './message';

const XERIAL_MAGIC = Buffer.from('\x82SNAPPY\0', 'latin1');
const XERIAL_HEADER_BYTES = 16;
const XERIAL_LENGTH_PREFIX_BYTES = 4;

const ZSTD_DESCRIPTOR_OFFSET = 4;
const ZSTD_SINGLE_SEGMENT_FLAG = 0x20;
const ZSTD_MIN_WINDOW_LOG = 10;
/** The maximum `byteLength` of Buffer.readUIntLE. */
const MAX_READABLE_INTEGER_BYTES = 6;

/** More records than fit in a record batch at the broker's default `message.max.bytes`. */
const PLACEHOLDER_RECORD_COUNT = 2 ** 17;

type Decompressor = (bytes: Buffer) => Buffer;

function checkDecompressedSize(sizeBytes: number): void {
  if (sizeBytes > MAX_DECOMPRESSED_BYTES) {
    throw new RangeError(`the decompressed size of ${sizeBytes} bytes exceeds the limit of ${MAX_DECOMPRESSED_BYTES}`);
  }
}

function decompressGzip(bytes: Buffer): Buffer {
  return gunzipSync(bytes, { maxOutputLength: MAX_DECOMPRESSED_BYTES });
}

/**
 * Go clients write one raw Snappy block.
 * Java clients and brokers use Xerial framing: a header, then length-prefixed blocks.
 */
function decompressSnappy(bytes: Buffer): Buffer {
  const decompressBlock = snappy.uncompress as (block: Buffer, maxOutputBytes: number) => Buffer;
  const hasXerialFraming = bytes.subarray(0, XERIAL_MAGIC.length).equals(XERIAL_MAGIC);
  if (!hasXerialFraming) return decompressBlock(bytes, MAX_DECOMPRESSED_BYTES);

  const blocks: Buffer[] = [];
  let remainingBytes = MAX_DECOMPRESSED_BYTES;
  let offset = XERIAL_HEADER_BYTES;
  while (offset + XERIAL_LENGTH_PREFIX_BYTES < bytes.length) {
    const blockStart = offset + XERIAL_LENGTH_PREFIX_BYTES;
    const blockEnd = blockStart + bytes.readUInt32BE(offset);
    const block = decompressBlock(bytes.subarray(blockStart, blockEnd), remainingBytes);
    blocks.push(block);
    remainingBytes -= block.length;
    offset = blockEnd;
  }
  return Buffer.concat(blocks);
}

function decompressLz4(bytes: Buffer): Buffer {
  // The published type of decompressBound omits its return value.
  const getMaxOutputBytes = lz4.decompressBound as unknown as (frame: Buffer) => number;
  const maxOutputBytes = getMaxOutputBytes(bytes);
  checkDecompressedSize(maxOutputBytes);
  return Buffer.from(lz4.decompress(bytes, maxOutputBytes));
}

function decompressZstd(bytes: Buffer): Buffer {
  // fzstd allocates the entire window that the frame header declares before it decompresses anything.
  checkDecompressedSize(readZstdWindowBytes(bytes));
  const blocks: Uint8Array[] = [];
  let outputBytes = 0;
  const decompressor = new Decompress((block) => {
    outputBytes += block.length;
    checkDecompressedSize(outputBytes);
    blocks.push(block);
  });
  decompressor.push(bytes, true);
  return Buffer.concat(blocks);
}

/** Reads the window size from a Zstandard frame header (RFC 8878, section 3.1.1.1). */
function readZstdWindowBytes(frame: Buffer): number {
  const frameHeaderDescriptor = frame[ZSTD_DESCRIPTOR_OFFSET]!;
  const nextFieldOffset = ZSTD_DESCRIPTOR_OFFSET + 1;
  if (frameHeaderDescriptor & ZSTD_SINGLE_SEGMENT_FLAG) {
    // The window size equals Frame_Content_Size. The descriptor's top 2 bits give the width of that field.
    const fieldBytes = 2 ** (frameHeaderDescriptor >> 6);
    return frame.readUIntLE(nextFieldOffset, Math.min(MAX_READABLE_INTEGER_BYTES, fieldBytes));
  }
  // The top 5 bits of Window_Descriptor are the exponent.
  const windowExponent = frame[nextFieldOffset]! >> 3;
  return 2 ** (ZSTD_MIN_WINDOW_LOG + windowExponent);
}

let placeholderRecords: Buffer | undefined;

/**
 * Encodes a placeholder record for every offset that a record batch can have.
 * KafkaJS reads only as many as it needs.
 */
function encodePlaceholderRecords(): Buffer {
  const encodeRecord = createRequire(import.meta.url)('kafkajs/src/protocol/recordBatch/record/v0') as (
    record: object,
  ) => { buffer: Buffer };
  const records = Array.from({ length: PLACEHOLDER_RECORD_COUNT }, (_, offsetDelta) =>
    Buffer.from(encodeRecord({ offsetDelta, key: null, value: PLACEHOLDER_RECORD_VALUE }).buffer),
  );
  return Buffer.concat(records);
}

/**
 * Returns placeholder records if `decompress` throws. An exception would block the partition permanently, because
 * KafkaJS would fetch the same record batch again. The consumer dead-letters each placeholder at its offset.
 */
function addPlaceholderFallback(decompress: Decompressor): Decompressor {
  return (bytes) => {
    try {
      return decompress(bytes);
    } catch {
      placeholderRecords ??= encodePlaceholderRecords();
      return placeholderRecords;
    }
  };
}

/** KafkaJS decompresses all record batches of a fetch in one event loop iteration, and holds them all in memory. */
let decompressedBytesInFetch = 0;

function resetFetchByteCount(): void {
  decompressedBytesInFetch = 0;
}

/**
 * Once a fetch reaches MAX_DECOMPRESSED_BYTES, throws the error that KafkaJS uses for a truncated fetch response.
 * KafkaJS then requests the remaining record batches in its next fetch.
 */
function limitBytesPerFetch(decompress: Decompressor): Decompressor {
  return (bytes) => {
    if (decompressedBytesInFetch >= MAX_DECOMPRESSED_BYTES) {
      const error = new Error('the record batch is deferred to the next fetch');
      error.name = 'KafkaJSPartialMessageError';
      throw error;
    }
    if (decompressedBytesInFetch === 0) setImmediate(resetFetchByteCount);
    const output = decompress(bytes);
    // A failed decompression may have allocated up to the limit.
    decompressedBytesInFetch += output === placeholderRecords ? MAX_DECOMPRESSED_BYTES : output.length;
    return output;
  };
}

function createBoundedDecompressor(decompress: Decompressor): Decompressor {
  return limitBytesPerFetch(addPlaceholderFallback(decompress));
}

/** The keys are those of KafkaJS's `CompressionTypes`. */
export const DECOMPRESSORS = {
  GZIP: createBoundedDecompressor(decompressGzip),
  Snappy: createBoundedDecompressor(decompressSnappy),
  LZ4: createBoundedDecompressor(decompressLz4),
  ZSTD: createBoundedDecompressor(decompressZstd),
};
