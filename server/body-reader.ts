import { on } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { promisify } from 'node:util';
import { gunzip } from 'node:zlib';
import pLimit from 'p-limit';
import { getErrorMessage, InputTooLargeError, InvalidInputError } from '../common/errors';
import type { InFlightLimiter, Reservation } from './in-flight-limiter';

const GUNZIP_CHUNK_BYTES = 256 * 1024;
/** The memory of a `Buffer` besides its content. It matters for a body that arrives a few bytes at a time. */
const CHUNK_OVERHEAD_BYTES = 512;
const gunzipAsync = promisify(gunzip);

/** Reads request bodies of at most `maxBodyBytes`, before and after decompression. */
export class BodyReader {
  private readonly enqueueDecompression = pLimit(1);

  constructor(
    private readonly maxBodyBytes: number,
    private readonly inFlightLimiter: InFlightLimiter,
  ) {}

  /** Rejects a body that is declared too large, before any of it is read. */
  checkContentLength(request: IncomingMessage): void {
    if (Number(request.headers['content-length']) > this.maxBodyBytes) throw this.createTooLargeError();
  }

  /**
   * Adds the memory that the body uses to `reservation`.
   * @throws InputTooLargeError if the body exceeds `maxBodyBytes`, InvalidInputError if it is not valid gzip, and
   * `HttpError` 429 if an in-flight limit is reached.
   */
  async readBody(request: IncomingMessage, isGzip: boolean, reservation: Reservation): Promise<Buffer> {
    const body = await this.receiveBody(request, reservation);
    this.inFlightLimiter.markBodyComplete(reservation);
    if (!isGzip) return body;

    const decompressedBody = await this.decompressBody(body);
    this.inFlightLimiter.reserveBytes(reservation, decompressedBody.length);
    return decompressedBody;
  }

  private async receiveBody(request: IncomingMessage, reservation: Reservation): Promise<Buffer> {
    const { signal } = reservation.eviction;
    const chunks: Buffer[] = [];
    let receivedBytes = 0;
    if (request.destroyed) throw new Error('the client closed the connection before its body was read');
    try {
      // Unlike the stream's own iterator, this one can be aborted without closing the connection before the response.
      for await (const [chunk] of on(request, 'data', { signal, close: ['end'] }) as AsyncIterable<[Buffer]>) {
        receivedBytes += chunk.length;
        if (receivedBytes > this.maxBodyBytes) throw this.createTooLargeError();
        this.inFlightLimiter.reserveBytes(reservation, chunk.length + CHUNK_OVERHEAD_BYTES);
        chunks.push(chunk);
      }
    } catch (error) {
      throw signal.aborted ? signal.reason : error;
    }
    return Buffer.concat(chunks);
  }

  /** Decompresses one body at a time, so that many small gzip bombs cannot expand in memory at once. */
  private decompressBody(body: Buffer): Promise<Buffer> {
    const result = this.enqueueDecompression(() =>
      gunzipAsync(body, { maxOutputLength: this.maxBodyBytes, chunkSize: GUNZIP_CHUNK_BYTES }),
    );
    return result.catch((error: NodeJS.ErrnoException) => {
      if (error.code === 'ERR_BUFFER_TOO_LARGE') throw this.createTooLargeError(' after decompression');
      throw new InvalidInputError(`not valid gzip: ${getErrorMessage(error)}`);
    });
  }

  private createTooLargeError(qualifier = ''): InputTooLargeError {
    return new InputTooLargeError(
      `the body is larger than ${this.maxBodyBytes} bytes${qualifier}; send smaller batches`,
    );
  }
}
