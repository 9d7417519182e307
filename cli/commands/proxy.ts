import { Option, type Command } from 'commander';
import { UserError } from '../../common/errors';
import { createShutdownSignal, startListening, waitForAbort } from '../../server/lifecycle';
import { withBackend } from '../backend/open';
import { applyDefaultCollector, ProxySession, resolveUpstreamUrl, type ProxyFlags } from '../backend/proxy-session';
import { addOptions, withExitCode } from '../options';
import { createBackendOptions, createPortOption, createProxyOptions } from '../shared-options';

const DEFAULT_PORT = 4319;
/** How long requests in flight may take to finish after SIGINT or SIGTERM. */
const SHUTDOWN_GRACE_PERIOD_MS = 25_000;

export function defineCommand(command: Command): void {
  addOptions(
    command.description('start a long-running recording proxy that agents use as ANTHROPIC_BASE_URL'),
    createPortOption(DEFAULT_PORT),
    new Option('--service <name>', 'service name for requests without an x-advisorscope-service header'),
    ...createProxyOptions(),
    ...createBackendOptions(),
  ).action(withExitCode(runProxyCommand));
}

async function runProxyCommand(flags: ProxyFlags & { port: number }): Promise<void> {
  const upstreamUrl = resolveUpstreamUrl(flags);
  if (/^(localhost|127\.0\.0\.1)$/.test(upstreamUrl.hostname) && Number(upstreamUrl.port) === flags.port) {
    throw new UserError(
      `The upstream ${upstreamUrl.origin} is the proxy itself. Unset ANTHROPIC_BASE_URL for this command, or pass --upstream.`,
    );
  }
  const shutdownSignal = createShutdownSignal();
  const resolvedFlags = await applyDefaultCollector(flags);
  await withBackend(resolvedFlags, 'write', async (backend) => {
    const session = new ProxySession({ ...resolvedFlags, conversation: undefined }, backend, 'proxy');
    const url = await startListening(session.proxy.server, '127.0.0.1', flags.port);
    const bannerLines = [
      `The proxy is listening on ${url}`,
      `  Upstream  ${upstreamUrl.origin}`,
      `  Store     ${backend.name}`,
      `  To use it, run: export ANTHROPIC_BASE_URL=${url}`,
    ];
    console.log(bannerLines.join('\n'));

    await waitForAbort(shutdownSignal);
    await session.close(SHUTDOWN_GRACE_PERIOD_MS);
    await backend.refreshRollups();
  });
}
