const LF = 10;
const CR = 13;
export const MAX_LINE_BYTES = 64 * 1024 * 1024;

/** Receives a line as `bytes[start, end)`, without its line ending. `bytes` is valid only until the handler returns. */
export type LineHandler = (bytes: Buffer, start: number, end: number) => void;

/** Splits a byte stream at LF, CRLF or CR. Lines are not decoded, so ignoring a line costs very little. */
export class LineSplitter {
  /** The parts of a line that spans several chunks. */
  private bufferedParts: Buffer[] = [];
  /** The length of that line so far, including any parts that were discarded for exceeding `MAX_LINE_BYTES`. */
  private partialLineBytes = 0;
  private previousChunkEndedWithCr = false;
  private totalBytes = 0;
  /** The byte offset in the stream at which the current line starts, which is where the complete lines end. */
  offset = 0;

  /** @param onOversizedLine Called instead of `onLine` for a line that spans chunks and exceeds `MAX_LINE_BYTES`. */
  constructor(
    private readonly onLine: LineHandler,
    private readonly onOversizedLine: () => void,
  ) {}

  push(chunk: Uint8Array): void {
    if (chunk.length === 0) return;
    const bytes = Buffer.isBuffer(chunk) ? chunk : Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length);
    const chunkOffset = this.totalBytes;
    this.totalBytes += bytes.length;

    // Skips the LF of a CRLF that spans two chunks.
    let lineStart = this.previousChunkEndedWithCr && bytes[0] === LF ? 1 : 0;
    this.previousChunkEndedWithCr = bytes[bytes.length - 1] === CR;

    // The next LF and the next CR, or -1. Each is searched for again only after `lineStart` has passed it.
    let lfIndex = bytes.indexOf(LF, lineStart);
    let crIndex = bytes.indexOf(CR, lineStart);
    while (lfIndex !== -1 || crIndex !== -1) {
      const endsWithLf = crIndex === -1 || (lfIndex !== -1 && lfIndex < crIndex);
      const lineEnd = endsWithLf ? lfIndex : crIndex;
      this.emitLine(bytes, lineStart, lineEnd);

      const endsWithCrlf = !endsWithLf && lfIndex === lineEnd + 1;
      lineStart = lineEnd + (endsWithCrlf ? 2 : 1);
      this.offset = chunkOffset + lineStart;
      if (lineStart >= bytes.length) return;

      if (lfIndex !== -1 && lfIndex < lineStart) {
        // Avoids an `indexOf` call for a blank line, which follows every server-sent event.
        lfIndex = bytes[lineStart] === LF ? lineStart : bytes.indexOf(LF, lineStart);
      }
      if (crIndex !== -1 && crIndex < lineStart) crIndex = bytes.indexOf(CR, lineStart);
    }
    this.appendPart(bytes.subarray(lineStart));
  }

  /** Emits the last line if it has no line ending. */
  end(): void {
    if (this.partialLineBytes > 0) this.emitLine(Buffer.alloc(0), 0, 0);
  }

  private appendPart(part: Buffer): void {
    this.partialLineBytes += part.length;
    // Copies `part`, because the chunk is passed on to a consumer that may reuse its memory.
    if (this.partialLineBytes <= MAX_LINE_BYTES) this.bufferedParts.push(Buffer.from(part));
  }

  /** Emits the line that consists of the buffered parts followed by `bytes[start, end)`. */
  private emitLine(bytes: Buffer, start: number, end: number): void {
    if (this.partialLineBytes === 0) {
      this.onLine(bytes, start, end);
      return;
    }
    this.appendPart(bytes.subarray(start, end));
    const line = this.partialLineBytes <= MAX_LINE_BYTES ? Buffer.concat(this.bufferedParts) : undefined;
    this.bufferedParts = [];
    this.partialLineBytes = 0;
    if (line) this.onLine(line, 0, line.length);
    else this.onOversizedLine();
  }
}
