import type { FastifyInstance, FastifyRequest } from 'fastify';
import { encodeExportResponse } from '../../collector/otlp/encode';
import { decodeJson } from '../../collector/otlp/json';
import { decodeProtobuf } from '../../collector/otlp/protobuf';
import { SpanBatch, type IngestCounts, type SpanSink } from '../../collector/otlp/span-batch';
import { isCorrectionAllowed, type AccessTokens } from '../authentication';
import { BodyReader } from '../body-reader';
import { HttpError, isProtobufRequest, PROTOBUF_CONTENT_TYPE, sendError } from '../http-errors';
import { InFlightLimiter } from '../in-flight-limiter';
import type { PipelineMetrics } from '../metrics';

const TRACES_ROUTE = '/v1/traces';

export interface IngestOptions {
  sink: SpanSink;
  accessTokens: AccessTokens;
  /** The maximum size of a request body, both before and after decompression. */
  maxBodyBytes: number;
  metrics: PipelineMetrics;
  /** Returns the names of the resource attributes that are stored as tags. They change when the config is reloaded. */
  getResourceTags(): string[];
  /** Sent in every successful response that has no validation error or warning of its own. */
  defaultWarning?: string;
}

/** Registers the OTLP/HTTP traces endpoint. It responds with 200 only after `sink` has written the spans durably. */
export function registerIngestRoutes(app: FastifyInstance, options: IngestOptions): void {
  const { sink, accessTokens, maxBodyBytes, metrics, getResourceTags, defaultWarning } = options;
  const inFlightLimiter = new InFlightLimiter();
  const bodyReader = new BodyReader(maxBodyBytes, inFlightLimiter);

  /** Keeps a copy of the counts and no reference to `batch`, so its spans can be garbage collected during the write. */
  const writeBatch = (batch: SpanBatch): Promise<IngestCounts> => {
    const { acceptedCount, ignoredCount, rejectedCount, firstValidationError, warning } = batch;
    const counts = { acceptedCount, ignoredCount, rejectedCount, firstValidationError, warning };
    return metrics.measureInsert(sink.write(batch)).then(() => counts);
  };

  // The handler reads the body itself, so that it can count each chunk against the in-flight limits.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser('*', (_request, _payload, done) => done(null));

  app.post(TRACES_ROUTE, async (request, reply) => {
    const { isProtobuf, isGzip } = parseBodyFormat(request);
    bodyReader.checkContentLength(request.raw);

    const reservation = inFlightLimiter.reserveRequest();
    try {
      const body = await bodyReader.readBody(request.raw, isGzip, reservation);
      const decodeBody = isProtobuf ? decodeProtobuf : decodeJson;
      const allowsCorrections = isCorrectionAllowed(request, accessTokens);
      const counts = await writeBatch(decodeBody(body, new SpanBatch(getResourceTags(), allowsCorrections)));
      metrics.recordSpanCounts('otlp', counts);

      // OTLP reports both rejected spans and warnings as a partial success.
      const errorMessage = counts.firstValidationError ?? counts.warning ?? defaultWarning;
      if (isProtobuf) {
        const responseBody = errorMessage ? encodeExportResponse(counts.rejectedCount, errorMessage) : Buffer.alloc(0);
        return reply.type(PROTOBUF_CONTENT_TYPE).send(responseBody);
      }
      return errorMessage ? { partialSuccess: { rejectedSpans: String(counts.rejectedCount), errorMessage } } : {};
    } finally {
      // Discards the unread part of a rejected body, so that the client can finish sending and read the response.
      request.raw.resume();
      if (reservation.eviction.signal.aborted) reply.header('connection', 'close');
      inFlightLimiter.release(reservation);
    }
  });

  app.route({
    method: ['GET', 'PUT', 'PATCH', 'DELETE'],
    url: TRACES_ROUTE,
    handler: (request, reply) =>
      sendError(new HttpError(405, `${TRACES_ROUTE} takes only POST`), request, reply.header('allow', 'POST')),
  });
}

/** @throws HttpError 415 if the Content-Type or the Content-Encoding is not supported. */
function parseBodyFormat(request: FastifyRequest): { isProtobuf: boolean; isGzip: boolean } {
  const isProtobuf = isProtobufRequest(request);
  if (!isProtobuf && !/^application\/json\b/i.test(request.headers['content-type'] ?? '')) {
    throw new HttpError(415, `the Content-Type must be ${PROTOBUF_CONTENT_TYPE} or application/json`);
  }
  const encoding = request.headers['content-encoding']?.toLowerCase() ?? 'identity';
  if (encoding !== 'gzip' && encoding !== 'identity') {
    throw new HttpError(415, 'the Content-Encoding must be gzip, or absent');
  }
  return { isProtobuf, isGzip: encoding === 'gzip' };
}
