import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { isatty } from 'node:tty';
import { getErrorMessage } from '../common/errors';
import { sanitizeTerminalText } from '../common/format';

const FORWARDED_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT', 'SIGUSR1', 'SIGUSR2'] as const;

/** The signals that this process raises on itself when one ended the child. Node.js has its own uses for others. */
const RERAISED_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGKILL'];

// The exit codes that a POSIX shell uses.
const EXIT_CODE_CANNOT_EXECUTE = 126;
const EXIT_CODE_NOT_FOUND = 127;
const SIGNAL_EXIT_CODE_OFFSET = 128;

export interface ChildExit {
  /** The exit code, or the signal that ended the process. */
  status: number | NodeJS.Signals;
  /** False if the process could not be started, or if the user interrupted it with SIGINT. */
  hasCompleted: boolean;
}

/** Runs a child process on this process's stdio, and forwards signals to it until it exits. */
export async function runChildProcess(executable: string, args: string[], env: NodeJS.ProcessEnv): Promise<ChildExit> {
  let wasInterrupted = false;
  const forwardSignal = (signal: NodeJS.Signals): void => {
    if (signal === 'SIGINT') wasInterrupted = true;
    // A terminal sends keyboard signals to the child as well, and many programs quit at once on a second Ctrl-C.
    const isFromTerminal = isatty(0) && (signal === 'SIGINT' || signal === 'SIGQUIT');
    if (!isFromTerminal) child.kill(signal);
  };
  // Without the listeners, a signal that arrives as the child starts would end this process and orphan the child.
  for (const signal of FORWARDED_SIGNALS) process.on(signal, forwardSignal);
  const child = spawn(executable, args, { stdio: 'inherit', env });
  try {
    const [exitCode, signal] = (await once(child, 'exit')) as [number | null, NodeJS.Signals];
    return { status: exitCode ?? signal, hasCompleted: !wasInterrupted };
  } catch (error) {
    const isNotFound = (error as NodeJS.ErrnoException).code === 'ENOENT';
    const reason = isNotFound ? 'command not found' : getErrorMessage(error);
    console.error(sanitizeTerminalText(`advisorscope: cannot run ${executable}: ${reason}`));
    return { status: isNotFound ? EXIT_CODE_NOT_FOUND : EXIT_CODE_CANNOT_EXECUTE, hasCompleted: false };
  } finally {
    for (const signal of FORWARDED_SIGNALS) process.off(signal, forwardSignal);
  }
}

/** Returns the exit code that matches a child's `status`. For one of `RERAISED_SIGNALS`, first raises that signal. */
export function propagateExitStatus(status: ChildExit['status']): number {
  if (typeof status === 'number') return status;
  if (RERAISED_SIGNALS.includes(status)) process.kill(process.pid, status);
  return SIGNAL_EXIT_CODE_OFFSET + constants.signals[status];
}
