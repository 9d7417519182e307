/** Vitest setup file: isolates each test file from the user's environment variables and from other test files. */
import { rm } from 'node:fs/promises';
import { afterAll } from 'vitest';
import { createTempDirectory } from './paths';
import { stopAllProcesses } from './processes';

for (const name of Object.keys(process.env)) {
  if (/^(ANTHROPIC|AWS|OTEL|ADVISORSCOPE|CLAUDE|XDG)_/.test(name)) delete process.env[name];
}

// Each test file removes its own temporary directory. Removing all of them in the global teardown would block Vitest
// for longer than its worker timeout.
const tempDirectory = createTempDirectory();
process.env.TEST_TEMP_DIRECTORY = tempDirectory;
process.env.XDG_STATE_HOME = tempDirectory;

afterAll(async () => {
  await stopAllProcesses();
  await rm(tempDirectory, { recursive: true, force: true, maxRetries: 3 });
});
