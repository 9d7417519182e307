#!/usr/bin/env node
import { CommanderError } from 'commander';
import { getErrorMessage } from '../common/errors';
import { sanitizeTerminalText } from '../common/format';
import { buildProgram } from './program';

/** The exit code of a command that could not run. Code 1 means that it ran and found something, as `check` does. */
const EXIT_CODE_ERROR = 2;

// A reader such as `head` may close the pipe early.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') throw error;
});

try {
  const program = await buildProgram(process.argv[2]);
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    // Commander has already printed its message. It also throws, with exit code 0, after --help and --version.
    process.exitCode = error.exitCode === 0 ? 0 : EXIT_CODE_ERROR;
  } else {
    const message = getErrorMessage(error).split('\n').map(sanitizeTerminalText).join('\n');
    console.error(`advisorscope: ${message}`);
    if (process.env.ADVISORSCOPE_DEBUG) console.error(error);
    process.exitCode = EXIT_CODE_ERROR;
  }
}
