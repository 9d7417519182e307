/* Error handling for code that runs inside the user's application, which an instrumentation error must never affect. */
import { writeSync } from 'node:fs';

const STDERR_FD = 2;

const warnedTopics = new Set<string>();

/** Prints `message` to stderr once per `topic`. The write is synchronous, so that it also works during process exit. */
export function warnOnce(topic: string, message: string): void {
  if (warnedTopics.has(topic)) return;
  warnedTopics.add(topic);
  try {
    writeSync(STDERR_FD, `advisorscope: ${message}\n`);
  } catch {
    // A closed stderr must not cause an error in the application.
  }
}

/** Returns the result of `operation`. If it throws, prints a warning once per process and returns `undefined`. */
export function runWithErrorWarning<T>(operation: () => T): T | undefined {
  try {
    return operation();
  } catch (error) {
    // Prints only the error's name, because its message may quote a prompt or a response.
    warnOnce(
      'internal-error',
      `a call could not be recorded (${getErrorName(error)}); the application is not affected.`,
    );
    return undefined;
  }
}

/**
 * Returns the result of `operation`, or `undefined` if it throws. Use it where failure is expected, as for a file that
 * another process may have moved, or a write to a disk that may be full or read-only.
 */
export function runIgnoringErrors<T>(operation: () => T): T | undefined {
  try {
    return operation();
  } catch {
    return undefined;
  }
}

/** Returns `error.name`, or the class name if `name` is the generic "Error", as in the Anthropic SDK's errors. */
export function getErrorName(error: unknown): string {
  if (typeof error !== 'object' || error === null) return 'Error';
  const { name, constructor } = error as Error;
  if (name && name !== 'Error') return String(name);
  return constructor?.name ?? 'Error';
}
