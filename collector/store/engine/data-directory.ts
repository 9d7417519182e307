import { once } from 'node:events';
import { chmod, mkdir, realpath } from 'node:fs/promises';
import { request, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { getErrorMessage, UserError } from '../../../common/errors';
import { runWithRetry } from '../../../common/retry';
import { warnOnce } from '../../../instrumentation/internal';
import { openEmbeddedEngine } from './embedded';
import type { Engine, InsertTarget, QueryResult } from './engine';
import { electOwner, ensureSocketDirectory, isOwnerGone } from './owner-election';
import {
  decodeOperation,
  encodeOperationHeaders,
  isUserQuery,
  requireOwnerVersion,
  setOwnerVersion,
  type Operation,
} from './socket-protocol';

const MAX_FAILOVER_ATTEMPTS = 100;
const MAX_FAILOVER_DELAY_MS = 100;
const MAX_LOCK_ATTEMPTS = 8;
/** Multiplied by the attempt number. */
const LOCK_RETRY_DELAY_MS = 100;
const HEARTBEAT_INTERVAL_MS = 500;
/** A client process warns after this long without a heartbeat, and fails after MAX_HEARTBEAT_TIMEOUTS such periods. */
const HEARTBEAT_TIMEOUT_MS = 3000;
const MAX_HEARTBEAT_TIMEOUTS = 3;

interface OwnerRole {
  engine: Engine;
  server: Server;
}

interface ClientRole {
  /** The socket of the owner process. Undefined if the election must be repeated. */
  socketPath?: string;
}

type Role = OwnerRole | ClientRole;

/** The process that owns the data directory is suspended or blocked. */
export class OwnerUnresponsiveError extends Error {}

/** The owner has exited. The user sees this error only from the last failover attempt. */
class OwnerUnreachableError extends UserError {}

/**
 * Shares the embedded engine of a data directory between processes. chdb locks the directory, so only one process, the
 * owner, opens the engine. It executes the operations of the client processes, which connect to a Unix socket that only
 * its user can access. When the owner exits, the next process that needs the engine becomes the owner.
 *
 * An operation that is interrupted by such a failover is sent again, so every operation must be idempotent.
 */
export class DataDirectoryEngine implements Engine {
  readonly isEmbedded = true;
  private role?: Promise<Role>;
  /** The requests of client processes that this process is executing as the owner. */
  private readonly activeRequests = new Set<Promise<unknown>>();
  /** The responses to those of them that are users' queries, which `close` cancels. */
  private readonly userQueryResponses = new Set<ServerResponse>();
  private isClosing = false;

  private constructor(
    private readonly dataDirectory: string,
    private readonly socketDirectory: string,
  ) {}

  static async open(path: string): Promise<DataDirectoryEngine> {
    try {
      await mkdir(join(path, 'clickhouse'), { recursive: true, mode: 0o700 });
      // Only the subdirectory is made private, because the user may share the data directory itself.
      await chmod(join(path, 'clickhouse'), 0o700);
      const dataDirectory = await realpath(path);
      return new DataDirectoryEngine(dataDirectory, await ensureSocketDirectory(dataDirectory));
    } catch (error) {
      throw new UserError(`Cannot use ${path} as the data directory: ${getErrorMessage(error)}`);
    }
  }

  async query<T>(sql: string): Promise<QueryResult<T>> {
    const result = await this.runOperation({ name: 'query', body: Buffer.from(sql) });
    return (Buffer.isBuffer(result) ? JSON.parse(result.toString()) : result) as QueryResult<T>;
  }

  async queryBytes(sql: string, format: string): Promise<Buffer> {
    return (await this.runOperation({ name: 'readOnly', format, isTrusted: true, body: Buffer.from(sql) })) as Buffer;
  }

  async streamUserQuery(sql: string, format: string, signal?: AbortSignal): Promise<Readable> {
    return (await this.runOperation({ name: 'readOnly', format, body: Buffer.from(sql) }, signal)) as Readable;
  }

  async execute(sql: string): Promise<void> {
    await this.runOperation({ name: 'command', body: Buffer.from(sql) });
  }

  async insert(target: InsertTarget, rows: Buffer): Promise<void> {
    await this.runOperation({ name: 'insert', target, body: rows });
  }

  async purge(): Promise<void> {
    await this.runOperation({ name: 'purge', body: Buffer.alloc(0) });
  }

  async close(): Promise<void> {
    const role = await this.role?.catch(() => undefined);
    if (!role || !('engine' in role)) return;
    // The socket is closed last: while it is open, no other process tries to take the engine's lock.
    // Until then new requests only receive heartbeats, and their clients send them again to the next owner.
    role.server.removeAllListeners('request').on('request', sendHeartbeats);
    this.isClosing = true;
    for (const response of this.userQueryResponses) response.destroy();
    await Promise.allSettled(this.activeRequests);
    await role.engine.close().finally(() => role.server.close().closeAllConnections());
  }

  /** Executes `operation` in this process if it is the owner, and otherwise sends it to the owner. */
  private runOperation(operation: Operation, signal?: AbortSignal): Promise<unknown> {
    return runWithRetry(() => this.runOperationOnce(operation, signal), {
      maxAttempts: MAX_FAILOVER_ATTEMPTS,
      getDelayMs: () => Math.random() * MAX_FAILOVER_DELAY_MS,
      isRetryable: (error) => error instanceof OwnerUnreachableError,
    });
  }

  /** @throws {OwnerUnreachableError} If the owner has exited. The next attempt then runs a new election. */
  private async runOperationOnce(operation: Operation, signal?: AbortSignal): Promise<unknown> {
    this.role ??= this.resolveRole();
    const rolePromise = this.role;
    const role = await rolePromise;
    if ('engine' in role) return executeOperation(role.engine, operation, signal);
    try {
      if (role.socketPath) return await this.sendToOwner(role.socketPath, operation, signal);
    } catch (error) {
      if (!isOwnerGone(error)) throw error;
    }
    // A concurrent operation may have started a new election already.
    if (this.role === rolePromise) this.role = undefined;
    throw new OwnerUnreachableError(
      `Cannot reach the process that owns data directory ${this.dataDirectory} after ${MAX_FAILOVER_ATTEMPTS} attempts.`,
    );
  }

  /** Runs the election. If this process wins, opens the engine and starts to serve client processes. */
  private async resolveRole(): Promise<Role> {
    const election = await electOwner(this.socketDirectory).catch((error: unknown) => {
      throw this.createOpenError(error);
    });
    if (!('server' in election)) return election;
    const { server } = election;
    const enginePromise = this.openEngine();
    server.on('request', (incoming, response) => this.handleClientRequest(enginePromise, incoming, response));
    try {
      return { engine: await enginePromise, server };
    } catch (error) {
      server.close().closeAllConnections();
      throw error instanceof UserError ? error : this.createOpenError(error);
    }
  }

  /** Retries, because an owner that was killed releases the engine's lock slightly later than its socket. */
  private async openEngine(): Promise<Engine> {
    try {
      return await runWithRetry(() => openEmbeddedEngine(join(this.dataDirectory, 'clickhouse')), {
        maxAttempts: MAX_LOCK_ATTEMPTS,
        getDelayMs: (attempt) => LOCK_RETRY_DELAY_MS * attempt,
        isRetryable: isEngineLocked,
      });
    } catch (error) {
      if (!isEngineLocked(error)) throw error;
      throw new Error(
        `the engine did not start in ${MAX_LOCK_ATTEMPTS} attempts. Check whether an older advisorscope has locked the directory.`,
      );
    }
  }

  private handleClientRequest(
    enginePromise: Promise<Engine>,
    incoming: IncomingMessage,
    response: ServerResponse,
  ): void {
    setOwnerVersion(response);
    sendHeartbeats(incoming, response);
    const responseSent = this.executeClientRequest(enginePromise, incoming, response).catch((error: unknown) => {
      if (response.headersSent) response.destroy();
      else response.writeHead(500).end(getErrorMessage(error));
    });
    this.activeRequests.add(responseSent);
    void responseSent.finally(() => this.activeRequests.delete(responseSent));
  }

  private async executeClientRequest(
    enginePromise: Promise<Engine>,
    incoming: IncomingMessage,
    response: ServerResponse,
  ): Promise<void> {
    const disconnection = new AbortController();
    response.on('close', () => {
      disconnection.abort();
      this.userQueryResponses.delete(response);
    });
    const engine = await enginePromise;
    const operation = decodeOperation(incoming.headers, await buffer(incoming));
    if (isUserQuery(operation)) {
      // The client sends its query again to the next owner.
      if (this.isClosing || disconnection.signal.aborted) return;
      this.userQueryResponses.add(response);
    }
    const result = await executeOperation(engine, operation, disconnection.signal);
    if (result instanceof Readable) await pipeline(result, response);
    else response.end(Buffer.isBuffer(result) ? result : JSON.stringify(result ?? null));
  }

  /**
   * @returns The response body: a stream for a user's query, and otherwise a buffer.
   * @throws {OwnerUnresponsiveError} If the owner stops sending heartbeats.
   */
  private async sendToOwner(
    socketPath: string,
    operation: Operation,
    signal?: AbortSignal,
  ): Promise<Buffer | Readable> {
    const headers = encodeOperationHeaders(operation);
    const outgoing = request({ socketPath, method: 'POST', headers, agent: false, signal }).on('error', () => {});
    let timeoutCount = 0;
    const watchdog = setInterval(() => {
      timeoutCount++;
      const message =
        `no heartbeat from the process that owns data directory ${this.dataDirectory} ` +
        `for ${timeoutCount * HEARTBEAT_TIMEOUT_MS} ms. If it is suspended, resume it with "fg".`;
      if (timeoutCount === MAX_HEARTBEAT_TIMEOUTS)
        outgoing.destroy(new OwnerUnresponsiveError(`Timed out: ${message}`));
      else warnOnce('owner-unresponsive', `waiting: ${message}`);
    }, HEARTBEAT_TIMEOUT_MS);
    outgoing.on('information', () => {
      timeoutCount = 0;
      watchdog.refresh();
    });
    outgoing.end(operation.body);
    const [response] = (await once(outgoing, 'response').finally(() => clearInterval(watchdog))) as [IncomingMessage];
    requireOwnerVersion(response.headers);
    if (response.statusCode !== 200) throw new Error((await buffer(response)).toString());
    return isUserQuery(operation) ? response : buffer(response);
  }

  private createOpenError(cause: unknown): UserError {
    return new UserError(`Cannot open the data directory ${this.dataDirectory}: ${getErrorMessage(cause)}`);
  }
}

/** Sends "102 Processing" periodically, so that the client can distinguish a slow statement from a suspended owner. */
function sendHeartbeats(_incoming: IncomingMessage, response: ServerResponse): void {
  const timer = setInterval(() => {
    if (!response.headersSent) response.writeProcessing();
  }, HEARTBEAT_INTERVAL_MS).unref();
  response.on('close', () => clearInterval(timer));
}

/** @param signal Cancels a user's query. Every other operation runs to its end. */
function executeOperation(engine: Engine, operation: Operation, signal?: AbortSignal): Promise<unknown> {
  switch (operation.name) {
    case 'query':
      return engine.query(operation.body.toString());
    case 'readOnly':
      return isUserQuery(operation)
        ? engine.streamUserQuery(operation.body.toString(), operation.format, signal)
        : engine.queryBytes(operation.body.toString(), operation.format);
    case 'command':
      return engine.execute(operation.body.toString());
    case 'insert':
      return engine.insert(operation.target, operation.body);
    case 'purge':
      return engine.purge();
  }
}

function isEngineLocked(error: unknown): boolean {
  return (error as NodeJS.ErrnoException).code === 'CHDB_CONNECTION';
}
