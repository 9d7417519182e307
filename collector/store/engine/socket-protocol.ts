/*
 * How a client process sends a statement to the process that owns the data directory: one HTTP POST on a Unix socket.
 * The `operation` header describes the statement as JSON, and the body holds the SQL or the rows to insert.
 * The two processes may be of different versions.
 */
import type { IncomingHttpHeaders, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { UserError } from '../../../common/errors';
import { fromStored, toStored, type StoredFormat } from '../../../instrumentation/internal';
import type { InsertTarget } from './engine';

/** Increment when an older owner process would misread a request. A request without the header has version 1. */
const PROTOCOL_VERSION = 1;

/** The `name` literals are part of the protocol. */
export type Operation =
  | { name: 'query' | 'command' | 'purge'; body: Buffer }
  // The SQL is a user's unless `isTrusted` is set.
  | { name: 'readOnly'; format: string; isTrusted?: boolean; body: Buffer }
  | { name: 'insert'; target: InsertTarget; body: Buffer };

interface OperationHeader {
  name: Operation['name'];
  format?: string;
  isTrusted?: boolean;
  target?: InsertTarget;
}

const HEADER_FORMAT: StoredFormat<OperationHeader> = {
  name: 'name',
  format: 'format',
  isTrusted: 'isTrusted',
  target: ['target', { table: 'table', columns: 'columns', format: 'format', isNewData: 'isNewData' }],
};

export function isUserQuery(operation: Operation): boolean {
  return operation.name === 'readOnly' && !operation.isTrusted;
}

export function encodeOperationHeaders(operation: Operation): OutgoingHttpHeaders {
  return {
    'protocol-version': String(PROTOCOL_VERSION),
    operation: JSON.stringify(toStored<OperationHeader>(operation, HEADER_FORMAT)),
  };
}

export function setOwnerVersion(response: ServerResponse): void {
  response.setHeader('protocol-version', PROTOCOL_VERSION);
}

/**
 * An owner that sends no version has storage format 3 or lower. A client that went on would migrate the store, and so
 * stop that owner's reports and alerts. A client's first statement only reads.
 *
 * @throws {UserError} If `responseHeaders` are from such an owner.
 */
export function requireOwnerVersion(responseHeaders: IncomingHttpHeaders): void {
  if (responseHeaders['protocol-version']) return;
  throw new UserError(
    'An older advisorscope has the data directory open. Stop it, so that this version can migrate the store.',
  );
}

/** @throws If the client uses a newer protocol version than this process. */
export function decodeOperation(headers: IncomingHttpHeaders, body: Buffer): Operation {
  const clientVersion = Number(headers['protocol-version'] ?? 1);
  if (clientVersion > PROTOCOL_VERSION) {
    throw new Error(
      `The process that owns the data directory supports socket protocol version ${PROTOCOL_VERSION}, ` +
        `and this one uses ${clientVersion}. Restart that process with the newer advisorscope.`,
    );
  }
  return { ...fromStored(JSON.parse(String(headers.operation)) as object, HEADER_FORMAT), body } as Operation;
}
