import { randomUUID } from 'node:crypto';
import { Option, type Command } from 'commander';
import { getErrorMessage } from '../../common/errors';
import { formatQuantity, sanitizeTerminalText } from '../../common/format';
import {
  BATCH_METADATA_TTL_MS,
  buildResultSpan,
  createClaudeCodeRedirect,
  resolveCommandTags,
  RESOURCE_ATTR,
} from '../../instrumentation/internal';
import { startListening } from '../../server/lifecycle';
import type { Backend } from '../backend/backend';
import { openLazyBackend } from '../backend/open';
import { applyDefaultCollector, ProxySession, type ProxyFlags } from '../backend/proxy-session';
import { UnauthorizedError } from '../backend/remote';
import { propagateExitStatus, runChildProcess, type ChildExit } from '../child-process';
import { addOptions, withExitCode } from '../options';
import { renderRunSummary } from '../output/run-summary';
import { createBackendOptions, createProxyOptions } from '../shared-options';

const SCRIPT_PATH_PATTERN = /\.(py|[cm]?[jt]s|rb|sh|php)$/;

const NO_CALLS_MESSAGE =
  'saw no Messages calls. Does the program read ANTHROPIC_BASE_URL? Claude Code ignores the variable if a ' +
  'settings.json file sets it. In that case, pass "claude" directly as the command, or use advisorscope-hook if the settings are managed.';

const NO_BATCH_CALLS_MESSAGE =
  "no new calls. A batch's calls are counted once, when a traced program sees that it has ended.";

interface RunFlags extends ProxyFlags {
  resultFromExit?: boolean;
}

export function defineCommand(command: Command): void {
  addOptions(
    command
      .description('run an agent in any language behind a proxy, and print what it cost')
      .argument('<command...>')
      .usage('[options] -- COMMAND…')
      .passThroughOptions(),
    new Option('--service <name>', 'service name (default: the name of the script or command)'),
    new Option('--conversation <id>', 'conversation id for all calls (default: inferred from the requests)'),
    new Option('--result-from-exit', "record the command's exit status as the conversation's result"),
    ...createProxyOptions(),
    ...createBackendOptions(),
  ).action(withExitCode(runRunCommand));
}

/** Runs a child process behind a recording proxy, prints what its calls cost, and exits with the child's status. */
async function runRunCommand([executable = '', ...args]: string[], flags: RunFlags): Promise<number> {
  const runId = randomUUID();
  const startTime = Date.now();
  const conversation = flags.conversation ?? (flags.resultFromExit ? runId : undefined);
  const resolvedFlags = await applyDefaultCollector({ ...flags, conversation });
  const backend = await openLazyBackend(resolvedFlags);
  // Defined only if the executable is Claude Code and its settings set ANTHROPIC_BASE_URL, overriding the environment.
  const claudeCodeRedirect = createClaudeCodeRedirect(executable, args);
  let childExit: ChildExit;
  try {
    const proxyFlags = { ...resolvedFlags, upstream: flags.upstream ?? claudeCodeRedirect?.upstream };
    const programName = args.find((arg) => SCRIPT_PATH_PATTERN.test(arg)) ?? executable;
    const session = new ProxySession(proxyFlags, backend, programName, { [RESOURCE_ATTR.run]: runId });
    const proxyUrl = await startListening(session.proxy.server, '127.0.0.1', 0);

    const childArgs = claudeCodeRedirect?.buildArguments(proxyUrl) ?? args;
    childExit = await runChildProcess(executable, childArgs, buildChildEnvironment(proxyUrl, proxyFlags));
    // A command that never started, or that the user interrupted, has not failed its task.
    if (flags.resultFromExit && childExit.hasCompleted) {
      const result = { conversation: conversation!, success: childExit.status === 0 };
      session.exportQueue.createSink(session.resource).addSpan(buildResultSpan(result, Date.now()));
    }
    await session.close(0);

    const summaryLines = await buildSummaryLines(backend, session, runId, startTime);
    console.error(summaryLines.map((line) => `advisorscope: ${sanitizeTerminalText(line)}`).join('\n'));
  } finally {
    claudeCodeRedirect?.removeTempFiles();
    await backend.close();
  }
  return propagateExitStatus(childExit.status);
}

/** Returns this process's environment, with the variables that route the child's API calls through the proxy. */
function buildChildEnvironment(proxyUrl: string, flags: RunFlags): NodeJS.ProcessEnv {
  // Without this exclusion, a client with HTTP_PROXY set would send its requests for the loopback address there.
  const inheritedNoProxy = process.env.no_proxy ?? process.env.NO_PROXY;
  const noProxy = inheritedNoProxy === '*' ? '*' : [inheritedNoProxy, '127.0.0.1'].filter(Boolean).join(',');
  const encodedTags = Object.entries(resolveCommandTags(flags.tag))
    .map(([key, value]) => `${encodeURIComponent(key)}=${encodeURIComponent(value)}`)
    .join(',');
  return {
    ...process.env,
    ANTHROPIC_BASE_URL: proxyUrl,
    NO_PROXY: noProxy,
    no_proxy: noProxy,
    // A child that is also instrumented in-process must label its calls as the proxy does.
    ADVISORSCOPE_SERVICE: flags.service,
    ADVISORSCOPE_CONVERSATION: flags.conversation,
    ADVISORSCOPE_TAGS: encodedTags || undefined,
  };
}

/** Describes the run's calls and their cost. A failed query becomes a line, so that it cannot mask the exit status. */
async function buildSummaryLines(
  backend: Backend,
  { proxy, exportQueue }: ProxySession,
  runId: string,
  startTime: number,
): Promise<string[]> {
  if (proxy.messageRequestCount === 0 && !proxy.hasSeenBatch) return [NO_CALLS_MESSAGE];
  const traffic = proxy.messageRequestCount === 0 ? 'a batch' : formatQuantity(proxy.messageRequestCount, 'request');
  if (exportQueue.pendingCount > 0)
    return [`proxied ${traffic}. There is no cost summary, because the calls are not stored yet.`];
  try {
    // The calls of a Message Batch may be dated before this run, if an earlier process created the batch.
    const from = proxy.hasSeenBatch ? startTime - BATCH_METADATA_TTL_MS : startTime;
    const report = await backend.runQuery('report', { run: runId, from: String(from) });
    return report.calls === 0 && proxy.hasSeenBatch ? [NO_BATCH_CALLS_MESSAGE] : renderRunSummary(report);
  } catch (error) {
    const reason = error instanceof UnauthorizedError ? 'the token does not have read access' : getErrorMessage(error);
    return [`proxied ${traffic} and sent the calls to ${backend.name}. There is no cost summary: ${reason}.`];
  }
}
