import { createRequire } from 'node:module';
import { gzipSync } from 'node:zlib';
import lz4 from 'lz4js';
import snappy from 'snappyjs';
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { DECOMPRESSORS } from '../../../collector/kafka/codecs';
import { MAX_DECOMPRESSED_BYTES, PLACEHOLDER_RECORD_VALUE } from '../../../collector/kafka/message';

const require = createRequire(import.meta.url);
const KafkaDecoder = require('kafkajs/src/protocol/decoder');
const decodeRecord = require('kafkajs/src/protocol/recordBatch/record/v0/decoder');

const PAYLOAD = Buffer.from('advisor, executor; '.repeat(50));
const ZSTD_MAGIC = [0x28, 0xb5, 0x2f, 0xfd];
const ZSTD_BLOCK_TYPE = { raw: 0, rle: 1 };
const ZSTD_MAX_BLOCK_BYTES = 128 * 1024;

const compressSnappy = (bytes: Buffer) => Buffer.from(snappy.compress(bytes));
const compressLz4 = (bytes: Buffer) => Buffer.from(lz4.compress(bytes));

/** The Xerial framing of Java clients: magic, two version numbers, then length-prefixed Snappy blocks. */
function createXerialStream(blocks: Buffer[]) {
  const header = Buffer.from('82534e41505059000000000100000001', 'hex');
  const frames = blocks.flatMap((block) => {
    const length = Buffer.alloc(4);
    length.writeUInt32BE(block.length);
    return [length, block];
  });
  return Buffer.concat([header, ...frames]);
}

/** An RFC 8878 frame. A Buffer becomes a raw block, and a number becomes an RLE block of that many "x" bytes. */
function createZstdFrame(frameHeader: number[], blocks: Array<Buffer | number>) {
  const encodedBlocks = blocks.flatMap((block, index) => {
    const { blockType, sizeBytes, content } =
      typeof block === 'number'
        ? { blockType: ZSTD_BLOCK_TYPE.rle, sizeBytes: block, content: Buffer.from('x') }
        : { blockType: ZSTD_BLOCK_TYPE.raw, sizeBytes: block.length, content: block };
    const isLastBlock = index === blocks.length - 1;
    const blockHeader = Buffer.alloc(3);
    blockHeader.writeUIntLE((sizeBytes << 3) | (blockType << 1) | Number(isLastBlock), 0, 3);
    return [blockHeader, content];
  });
  return Buffer.concat([Buffer.from([...ZSTD_MAGIC, ...frameHeader]), ...encodedBlocks]);
}

/** A frame header with no content size and a window of 2^windowLog bytes. */
const createWindowHeader = (windowLog: number) => [0, (windowLog - 10) << 3];

function createRleFrame(byteCount: number) {
  const blocks = Array.from({ length: Math.ceil(byteCount / ZSTD_MAX_BLOCK_BYTES) }, (_, index) =>
    Math.min(ZSTD_MAX_BLOCK_BYTES, byteCount - index * ZSTD_MAX_BLOCK_BYTES),
  );
  return createZstdFrame(createWindowHeader(17), blocks);
}

/** Asserts that KafkaJS decodes `bytes` to placeholder records at consecutive offsets. */
function expectPlaceholderRecords(bytes: Buffer) {
  const decoder = new KafkaDecoder(bytes.subarray(0, 100));
  for (const expectedOffset of ['40', '41', '42']) {
    const record = decodeRecord(new KafkaDecoder(decoder.readVarIntBytes()), {
      firstOffset: '40',
      firstTimestamp: '0',
    });
    expect([record.offset, record.value]).toEqual([expectedOffset, PLACEHOLDER_RECORD_VALUE]);
  }
}

// The per-fetch byte count is module state that setImmediate resets.
beforeEach(() => {
  vi.useFakeTimers({ toFake: ['setImmediate'] });
});

afterEach(() => {
  vi.runAllTimers();
  vi.useRealTimers();
});

const CODEC_CASES = [
  ['gzip', DECOMPRESSORS.GZIP, gzipSync(PAYLOAD)],
  ['raw Snappy', DECOMPRESSORS.Snappy, compressSnappy(PAYLOAD)],
  [
    'Xerial Snappy',
    DECOMPRESSORS.Snappy,
    createXerialStream([PAYLOAD.subarray(0, 300), PAYLOAD.subarray(300)].map(compressSnappy)),
  ],
  ['LZ4', DECOMPRESSORS.LZ4, compressLz4(PAYLOAD)],
  [
    'Zstandard',
    DECOMPRESSORS.ZSTD,
    createZstdFrame(createWindowHeader(17), [PAYLOAD.subarray(0, 300), PAYLOAD.subarray(300)]),
  ],
] as const;

describe('decompression', () => {
  test.each(CODEC_CASES)('round-trips a %s payload', (_, decompress, compressed) => {
    expect(decompress(compressed)).toEqual(PAYLOAD);
  });

  // LZ4 is excluded because lz4js does not detect a truncated frame.
  test.each(CODEC_CASES.filter(([name]) => name !== 'LZ4'))(
    'returns placeholder records for truncated %s input',
    (_, decompress, compressed) => {
      expectPlaceholderRecords(decompress(compressed.subarray(0, Math.floor(compressed.length / 2))));
    },
  );

  test.each(CODEC_CASES)('returns placeholder records for input that is not %s', (_, decompress) => {
    expectPlaceholderRecords(decompress(Buffer.from('not a compressed batch')));
  });
});

describe('size limit per batch', () => {
  test('accepts a single-segment Zstandard frame', () => {
    expect(DECOMPRESSORS.ZSTD(createZstdFrame([0x20, 5], [5])).toString()).toBe('xxxxx');
  });

  test('rejects a Zstandard window above the limit', () => {
    const windowLog = Math.floor(Math.log2(MAX_DECOMPRESSED_BYTES)) + 1;
    expectPlaceholderRecords(DECOMPRESSORS.ZSTD(createZstdFrame(createWindowHeader(windowLog), [5])));
  });

  test('rejects a declared Zstandard content size above the limit', () => {
    const contentSize = Buffer.alloc(4);
    contentSize.writeUInt32LE(MAX_DECOMPRESSED_BYTES + 1);
    expectPlaceholderRecords(DECOMPRESSORS.ZSTD(createZstdFrame([0xa0, ...contentSize], [5])));
  });

  test('rejects Zstandard output one byte above the limit', () => {
    expectPlaceholderRecords(DECOMPRESSORS.ZSTD(createRleFrame(MAX_DECOMPRESSED_BYTES + 1)));
  });

  test('rejects gzip output above the limit', () => {
    const member = gzipSync(Buffer.alloc(2 ** 20));
    const memberCount = Math.floor(MAX_DECOMPRESSED_BYTES / 2 ** 20) + 1;
    expectPlaceholderRecords(DECOMPRESSORS.GZIP(Buffer.concat(Array(memberCount).fill(member))));
  });

  test('rejects LZ4 blocks whose maximum sizes exceed the limit', () => {
    // The frame header declares blocks of up to 4 MiB. Each block holds one literal.
    const blockCount = Math.floor(MAX_DECOMPRESSED_BYTES / 2 ** 22) + 1;
    const frame = Buffer.from(`04224d18607073${'020000001078'.repeat(blockCount)}00000000`, 'hex');
    expectPlaceholderRecords(DECOMPRESSORS.LZ4(frame));
  });

  test('rejects a declared Snappy length above the limit without allocating it', () => {
    // The varint 2^27, then one literal.
    const block = Buffer.from('808080400078', 'hex');
    const allocSpy = vi.spyOn(Buffer, 'alloc');
    try {
      for (const input of [block, createXerialStream([block])]) {
        expectPlaceholderRecords(DECOMPRESSORS.Snappy(input));
        vi.runAllTimers();
      }
      expect(allocSpy).not.toHaveBeenCalledWith(2 ** 27);
    } finally {
      allocSpy.mockRestore();
    }
  });
});

describe('size limit per fetch', () => {
  const compressed = gzipSync(PAYLOAD);
  // KafkaJS fetches the remaining batches again after an error with this name.
  const partialMessageError = expect.objectContaining({ name: 'KafkaJSPartialMessageError' });

  test('defers batches to the next event loop iteration once all codecs together reach the limit', () => {
    const byteCount = MAX_DECOMPRESSED_BYTES - PAYLOAD.length;
    expect(DECOMPRESSORS.ZSTD(createRleFrame(byteCount)).length).toBe(byteCount);
    expect(DECOMPRESSORS.GZIP(compressed)).toEqual(PAYLOAD);
    expect(() => DECOMPRESSORS.GZIP(compressed)).toThrow(partialMessageError);
    vi.runAllTimers();
    expect(DECOMPRESSORS.GZIP(compressed)).toEqual(PAYLOAD);
  });

  test('defers the batches after a corrupt one', () => {
    DECOMPRESSORS.GZIP(Buffer.from('corrupt'));
    expect(() => DECOMPRESSORS.GZIP(compressed)).toThrow(partialMessageError);
  });
});
