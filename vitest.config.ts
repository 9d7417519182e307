import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

const SLOW_FILE_PATTERN =
  /\/(clickhouse-servers|viewer|examples|packages|kafka|advice|store|rollups|accounting|call-sources)\./;

/** Starts the slowest files first, so that none of them runs alone at the end. */
class SlowestFirstSequencer extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const getPriority = ({ moduleId }: TestSpecification): number =>
      Number(SLOW_FILE_PATTERN.test(moduleId)) + Number(moduleId.includes('/test/e2e/'));
    return (await super.sort(files)).toSorted((a, b) => getPriority(b) - getPriority(a));
  }
}

/** `npm test` runs test/unit and test/integration, which need only Node. `--mode full` adds test/e2e. */
export default defineConfig(({ mode }) => ({
  test: {
    include: [`test/{unit,integration${mode === 'full' ? ',e2e' : ''}}/**/*.test.ts`],
    globalSetup: ['test/support/global-setup.ts', ...(mode === 'full' ? ['test/support/full-setup.ts'] : [])],
    setupFiles: 'test/support/isolate.ts',
    maxWorkers: 2,
    sequence: { sequencer: SlowestFirstSequencer },
    testTimeout: 120_000,
    hookTimeout: 300_000,
    expect: { poll: { timeout: 30_000, interval: 100 } },
  },
}));
