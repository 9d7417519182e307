/** Repository paths, temporary directories, and the external programs that tests depend on. */
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';

export const ROOT = join(import.meta.dirname, '../..');
export const CACHE_DIRECTORY = join(ROOT, '.cache');
/** The npm project that installs the third-party packages for the compatibility tests and the benchmarks. */
export const MATRIX_DIRECTORY = join(ROOT, 'test/matrix');
export const CLI_PATH = join(ROOT, 'dist/main.js');
export const REGISTER_PATH = join(ROOT, 'instrumentation/dist/register.js');
/** Recorded API responses. They are optional, and are not part of the repository. */
export const RECORDINGS_DIRECTORY = join(ROOT, '../shared/recordings');

/** Creates an empty directory. The test setup removes the default `parentDirectory` after the tests have run. */
export function createTempDirectory(parentDirectory = process.env.TEST_TEMP_DIRECTORY ?? tmpdir()) {
  mkdirSync(parentDirectory, { recursive: true });
  return mkdtempSync(join(parentDirectory, 'as-'));
}

/** Writes `contentsByPath` under `directory`, creating subdirectories as needed, and returns `directory`. */
export function writeFileTree(contentsByPath: Record<string, string | Uint8Array>, directory = createTempDirectory()) {
  for (const [relativePath, content] of Object.entries(contentsByPath)) {
    const path = join(directory, relativePath);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, content);
  }
  return directory;
}

/** Returns the paths of the files under `directory` whose bytes contain `text`. */
export function findFilesContaining(directory: string, text: string) {
  return readdirSync(directory, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .filter((path) => readFileSync(path).includes(text));
}

/** Returns the path of the executable `name`, searching .cache/tools/bin and then PATH. */
export function findProgram(name: string) {
  const directories = [join(CACHE_DIRECTORY, 'tools/bin'), ...process.env.PATH!.split(delimiter)];
  return directories.map((directory) => join(directory, name)).find(existsSync);
}

/** The executables that each group of tests needs besides Node. `root` means that the tests must run as root. */
export const PREREQUISITES = {
  'the Kafka tests': ['java', 'mvn', 'openssl'],
  'the full-disk tests': ['root', 'mount'],
  'the migration tests': ['git', 'tar'],
  'the browser tests': ['chromium', 'firefox-esr', 'node22'],
  'the Claude Code tests': ['root', 'unshare', 'ip'],
  'the Alertmanager test': ['prometheus-alertmanager'],
  'the Python client tests': ['python3'],
  'the tests on ClickHouse 25.8': ['python3'],
  'the stock OpenTelemetry Collector tests': ['otelcol', 'java', 'mvn'],
  'the tests on Node 22 and 24': ['node22', 'node24'],
  'the Compose and Helm checks': ['docker-compose', 'helm', 'actionlint'],
};

export function isMissingPrerequisite(testGroup: keyof typeof PREREQUISITES) {
  return !PREREQUISITES[testGroup].every(hasPrerequisite);
}

function hasPrerequisite(name: string) {
  return name === 'root' ? process.getuid?.() === 0 : findProgram(name) !== undefined;
}
