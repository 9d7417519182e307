#!/usr/bin/env node
// The entry point of `advisorscope-hook`.
import { spawn } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { parseObject } from '../../util/json';
import { runIgnoringErrors } from '../../util/warnings';
import { installHook, uninstallHook } from './install';
import { HOOK_OPTIONS } from './options';

const USAGE = `Sends Claude Code's token counts, and no content, to a team's advisorscope collector.

  advisorscope-hook install --url URL [--token TOKEN] [--service NAME] [--tag KEY=VALUE]...
  advisorscope-hook uninstall

With no command it runs as the hook, and reads Claude Code's event from standard input.
ADVISORSCOPE_ENDPOINT, ADVISORSCOPE_TOKEN and ADVISORSCOPE_TAGS are the defaults of --url, --token and --tag.`;

/** Starts `send` in a detached process, so that neither a large transcript nor the network delays the session. */
function handleHookEvent(args: string[]): void {
  const transcriptPath = parseObject(readFileSync(0, 'utf8'))?.transcript_path;
  if (typeof transcriptPath !== 'string') return;
  const sender = spawn(process.execPath, [process.argv[1]!, 'send', transcriptPath, ...args], {
    detached: true,
    stdio: 'ignore',
    windowsHide: true,
    // Modules that the session preloads would trace the sender, and slow its start.
    env: { ...process.env, NODE_OPTIONS: '' },
  });
  sender.on('error', () => {}).unref();
}

async function runCommand(args: string[]): Promise<void> {
  const { values: options, positionals } = parseArgs({ args, options: HOOK_OPTIONS, allowPositionals: true });
  const [command, transcriptPath] = positionals;
  if (command === 'install') {
    console.log(installHook(options, process.argv[1]!));
  } else if (command === 'uninstall') {
    console.log(uninstallHook());
  } else if (command === 'send' && transcriptPath) {
    const { sendSession } = await import('./send');
    await sendSession(transcriptPath, options);
  } else {
    throw new Error(`There is no command "${command}".\n\n${USAGE}`);
  }
}

const args = process.argv.slice(2);
const hasCommand = args.length > 0 && !args[0]!.startsWith('--');
const isHelpRequested = args.includes('--help') || args.includes('-h');
if (isHelpRequested || (!hasCommand && process.getBuiltinModule('node:tty').isatty(0))) {
  console.log(USAGE);
} else if (hasCommand) {
  runCommand(args).catch((error: Error) => {
    console.error(`advisorscope-hook: ${error.message}`);
    process.exitCode = 2;
  });
} else {
  runIgnoringErrors(() => handleHookEvent(args));
}
