// Streams a text file that may be gzip-compressed or encoded as UTF-16.
import { closeSync, createReadStream, openSync, readSync } from 'node:fs';
import { pipeline } from 'node:stream';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { createGunzip } from 'node:zlib';
import { MIB } from './limits';

const CHUNK_BYTES = MIB;
const GZIP_MAGIC = Buffer.from('1f8b', 'hex');
const UTF8_BOM = Buffer.from('efbbbf', 'hex');
const UTF16LE_BOM = Buffer.from('fffe', 'hex');
const UTF16BE_BOM = Buffer.from('feff', 'hex');

/** Shared by all uncompressed files. With a new buffer per read, garbage collection takes more time than parsing. */
const sharedReadBuffer = Buffer.allocUnsafe(CHUNK_BYTES);

/**
 * Yields the file's text as UTF-8 bytes, without a byte order mark (BOM).
 * The chunks share one buffer, so a chunk is valid only until the next chunk of any file is requested.
 */
export async function* readFileChunks(path: string, startOffset = 0): AsyncGenerator<Buffer> {
  let utf16Decoder: InstanceType<typeof TextDecoder> | undefined;
  let isFirstChunk = true;
  for await (let chunk of readDecompressedChunks(path, startOffset)) {
    if (isFirstChunk) {
      isFirstChunk = false;
      // Output redirection in PowerShell writes UTF-16. TextDecoder removes the BOM.
      if (hasPrefix(chunk, UTF16LE_BOM)) utf16Decoder = new TextDecoder('utf-16le');
      else if (hasPrefix(chunk, UTF16BE_BOM)) utf16Decoder = new TextDecoder('utf-16be');
      else if (hasPrefix(chunk, UTF8_BOM)) chunk = chunk.subarray(UTF8_BOM.length);
    }
    yield utf16Decoder ? Buffer.from(utf16Decoder.decode(chunk, { stream: true })) : chunk;
  }
}

async function* readDecompressedChunks(path: string, startOffset: number): AsyncGenerator<Buffer> {
  const fileDescriptor = openSync(path, 'r');
  const readChunk = (offset: number): Buffer => {
    const byteCount = readSync(fileDescriptor, sharedReadBuffer, 0, CHUNK_BYTES, offset);
    return sharedReadBuffer.subarray(0, byteCount);
  };
  try {
    let offset = startOffset;
    let chunk = readChunk(offset);
    if (hasPrefix(chunk, GZIP_MAGIC)) {
      // The callback can ignore errors, because iterating the returned stream throws them.
      yield* pipeline(createReadStream(path), createGunzip({ chunkSize: CHUNK_BYTES }), () => {});
      return;
    }
    while (chunk.length > 0) {
      yield chunk;
      // The reads are synchronous, so pending writes would otherwise make no progress.
      await yieldToEventLoop();
      offset += chunk.length;
      chunk = readChunk(offset);
    }
  } finally {
    closeSync(fileDescriptor);
  }
}

function hasPrefix(bytes: Buffer, prefix: Buffer): boolean {
  return bytes.subarray(0, prefix.length).equals(prefix);
}
