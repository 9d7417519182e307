/** Vitest global setup for `--mode full`: installs what the end-to-end tests need, and reports the skipped tests. */
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { installIfStale } from '../../scripts/install.js';
import { ensureKafkaJars } from './kafka';
import { isMissingPrerequisite, MATRIX_DIRECTORY, PREREQUISITES } from './paths';
import { ensurePythonEnvironment } from './services';

function describeSkippedTestGroups() {
  return Object.entries(PREREQUISITES)
    .filter(([testGroup]) => isMissingPrerequisite(testGroup as keyof typeof PREREQUISITES))
    .map(
      ([testGroup, prerequisites]) =>
        `${testGroup}, which need ${prerequisites.join(', ')} (.ci/run installs what is missing)`,
    );
}

export default function setUpEndToEndTests() {
  const skippedTestGroups = describeSkippedTestGroups();
  if (process.env.CI && skippedTestGroups.length > 0) throw new Error(`CI cannot run ${skippedTestGroups.join('; ')}`);
  installIfStale(MATRIX_DIRECTORY, '--ignore-scripts --legacy-peer-deps');
  // Download these before any test file starts, because two files that run in parallel would race to do so.
  if (!isMissingPrerequisite('the Kafka tests')) ensureKafkaJars();
  if (!isMissingPrerequisite('the Python client tests')) ensurePythonEnvironment();
  return () => {
    rmSync(join(MATRIX_DIRECTORY, '.cache'), { recursive: true, force: true });
    for (const description of skippedTestGroups) console.log(`SKIPPED: ${description}.`);
  };
}
