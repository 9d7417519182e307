/*
 * Elects the owner of a data directory: the one process that opens the embedded engine. The owner is the process that
 * listens on the highest-numbered Unix socket in the socket directory.
 */
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdir, readdir, rm, stat } from 'node:fs/promises';
import { createServer, type Server } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

/** The path of a Unix socket is limited to about 100 bytes, which must include the socket's number. */
const MAX_SOCKET_DIRECTORY_BYTES = 90;
/** How long a socket may be bound without listening yet. */
const LISTEN_DELAY_MS = 20;
const OWNER_GONE_ERROR_CODES = new Set(['ENOENT', 'ECONNREFUSED', 'ECONNRESET', 'EPIPE']);

/**
 * With `server`, this process is the owner. With `socketPath`, another process is.
 * With neither, another process has just won the election, and the caller must try again.
 */
export type ElectionResult = { server: Server } | { socketPath?: string };

/** Whether a socket error means that the owner process has exited or closed the data directory. */
export function isOwnerGone(error: unknown): boolean {
  return OWNER_GONE_ERROR_CODES.has((error as NodeJS.ErrnoException).code ?? '');
}

/**
 * Finds the owner process, or makes this process the owner. The successor of a dead owner binds the next socket number,
 * which only one process can do. Removing and rebinding the old socket would race with another successor.
 */
export async function electOwner(socketDirectory: string): Promise<ElectionResult> {
  const getSocketPath = (socketNumber: number): string => join(socketDirectory, String(socketNumber));
  const socketNumbers = (await readdir(socketDirectory)).map(Number).filter(Number.isInteger);
  const latestNumber = Math.max(0, ...socketNumbers);
  if (latestNumber > 0) {
    const socketPath = getSocketPath(latestNumber);
    if (await isListening(socketPath)) return { socketPath };
    await sleep(LISTEN_DELAY_MS);
    if (await isListening(socketPath)) return { socketPath };
    const socketStats = await stat(socketPath).catch(() => undefined);
    if (!socketStats) return {};
  }

  const server = createServer({ requestTimeout: 0 }).unref();
  try {
    await once(server.listen(getSocketPath(latestNumber + 1)), 'listening');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EADDRINUSE') return {};
    throw error;
  }
  // The previous socket is kept, so that the numbering does not restart while another process is in this function.
  for (const socketNumber of socketNumbers) {
    if (socketNumber < latestNumber) void rm(getSocketPath(socketNumber), { force: true });
  }
  return { server };
}

async function isListening(socketPath: string): Promise<boolean> {
  const socket = connect(socketPath);
  try {
    await once(socket, 'connect');
    return true;
  } catch (error) {
    return !isOwnerGone(error);
  } finally {
    socket.destroy();
  }
}

/** Creates and returns a directory that only this user can access, with a path short enough for a Unix socket. */
export async function ensureSocketDirectory(dataDirectory: string): Promise<string> {
  let socketDirectory = join(dataDirectory, 'holder');
  if (Buffer.byteLength(socketDirectory) > MAX_SOCKET_DIRECTORY_BYTES) {
    // Not os.tmpdir(): it depends on TMPDIR, which may differ between two shells.
    const userDirectory = `/tmp/advisorscope-${process.getuid?.()}`;
    await mkdir(userDirectory, { recursive: true, mode: 0o700 });
    const { uid } = await stat(userDirectory);
    if (uid !== process.getuid?.()) throw new Error(`${userDirectory} belongs to another user (uid ${uid}).`);
    socketDirectory = join(userDirectory, createHash('sha256').update(dataDirectory).digest('hex').slice(0, 32));
  }
  await mkdir(socketDirectory, { recursive: true, mode: 0o700 });
  return socketDirectory;
}
