import type { FastifyReply, FastifyRequest } from 'fastify';
import { encodeStatus } from '../collector/otlp/encode';
import { getErrorMessage, InputTooLargeError, InvalidInputError } from '../common/errors';

export const PROTOBUF_CONTENT_TYPE = 'application/x-protobuf';
const RETRY_AFTER_SECONDS = 2;
const MAX_MESSAGE_LENGTH = 500;

/** An error that is sent to the client with `statusCode`. */
export class HttpError extends Error {
  constructor(
    readonly statusCode: number,
    message: string,
  ) {
    super(message);
  }
}

export function isProtobufRequest(request: FastifyRequest): boolean {
  return request.headers['content-type']?.toLowerCase().startsWith(PROTOBUF_CONTENT_TYPE) ?? false;
}

/** Sends `error` as plain text to a browser, and otherwise as a `google.rpc.Status` in the request's encoding. */
export function sendError(error: unknown, request: FastifyRequest, reply: FastifyReply): FastifyReply {
  const statusCode = getStatusCode(error);
  const message = getErrorMessage(error).slice(0, MAX_MESSAGE_LENGTH);
  if (statusCode === 503) request.log.warn({ route: request.routeOptions.url, cause: message }, 'responded with 503');
  if (statusCode === 503 || statusCode === 429) reply.header('retry-after', RETRY_AFTER_SECONDS);
  reply.code(statusCode);
  if (request.headers.accept?.includes('text/html')) return reply.type('text/plain; charset=utf-8').send(message);
  if (isProtobufRequest(request)) return reply.type(PROTOBUF_CONTENT_TYPE).send(encodeStatus(message));
  return reply.type('application/json').send({ message });
}

function getStatusCode(error: unknown): number {
  if (error instanceof InputTooLargeError) return 413;
  if (error instanceof InvalidInputError) return 400;
  // Fastify's own errors also have a `statusCode`. Any other error may be transient, and OTLP clients retry a 503 but
  // never a 500.
  return (error as HttpError).statusCode ?? 503;
}
