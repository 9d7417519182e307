import { once } from 'node:events';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { getErrorMessage, UserError } from '../common/errors';

const IDLE_CONNECTION_CHECK_INTERVAL_MS = 50;
const DRAIN_TIMEOUT_MS = 10_000;

/** Returns a signal that aborts on SIGINT or SIGTERM. A second signal of the same kind ends the process, as usual. */
export function createShutdownSignal(): AbortSignal {
  const controller = new AbortController();
  for (const signalName of ['SIGINT', 'SIGTERM']) process.once(signalName, () => controller.abort());
  return controller.signal;
}

export async function waitForAbort(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, 'abort');
}

/**
 * @returns The server's URL, with the port that the operating system chose if `port` is 0.
 * @throws UserError if the address cannot be bound.
 */
export async function startListening(server: Server, host: string, port: number): Promise<string> {
  await once(server.listen(port, host), 'listening').catch((error: NodeJS.ErrnoException) => {
    const reason =
      error.code === 'EADDRINUSE'
        ? 'it is in use. Stop the process that uses it, or choose another port with --port.'
        : getErrorMessage(error);
    throw new UserError(`Cannot listen on ${host} port ${port}: ${reason}`);
  });
  const isIpv6 = host.includes(':');
  const boundPort = (server.address() as AddressInfo).port;
  return `http://${isIpv6 ? `[${host}]` : host}:${boundPort}`;
}

/**
 * Stops accepting connections, and resolves when the requests in flight have finished. After `DRAIN_TIMEOUT_MS`, their
 * connections are closed: `server.close` ends Node's request timeouts, so a stalled client would block it forever.
 */
export async function stopListening(server: Server): Promise<void> {
  // A keep-alive connection stays open after its last response, and would delay `close` until it times out.
  const timer = setInterval(() => server.closeIdleConnections(), IDLE_CONNECTION_CHECK_INTERVAL_MS);
  const drainTimer = setTimeout(() => server.closeAllConnections(), DRAIN_TIMEOUT_MS);
  await new Promise((resolve) => server.close(resolve));
  clearTimeout(drainTimer);
  clearInterval(timer);
}
