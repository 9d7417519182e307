/** Vitest global setup for every mode: sets the time zone and creates the run's temporary directory. */
import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { CACHE_DIRECTORY, createTempDirectory, RECORDINGS_DIRECTORY } from './paths';

export default function setUpTestRun() {
  // An offset of +05:45 exposes code that assumes the local time zone is UTC.
  process.env.TZ = 'Asia/Kathmandu';
  process.env.TEST_TEMP_DIRECTORY = createTempDirectory();
  return () => {
    for (const directory of [process.env.TEST_TEMP_DIRECTORY!, join(CACHE_DIRECTORY, 'agents')]) {
      rmSync(directory, { recursive: true, force: true });
    }
    if (!existsSync(RECORDINGS_DIRECTORY)) {
      console.log('SKIPPED: the replay of recorded API responses (../shared/recordings does not exist).');
    }
  };
}
