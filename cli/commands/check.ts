import type { Command } from 'commander';
import { withReadBackend } from '../backend/open';
import { assertDataDirectoryExists } from '../backend/store';
import type { QueryFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { renderAlerts } from '../output/alerts';
import { printResult } from '../output/print';
import { createBackendOptions, createJsonOption } from '../shared-options';

const EXIT_CODE_FIRING = 1;
const EXIT_CODE_UNKNOWN = 2;

export function defineCommand(command: Command): void {
  addOptions(
    command.description(
      'evaluate the alert rules once; exits 0 if no alert is firing, 1 if any is, 2 if the check failed',
    ),
    createJsonOption(),
    ...createBackendOptions(),
  ).action(withExitCode(runCheckCommand));
}

function runCheckCommand(flags: QueryFlags): Promise<number> {
  assertDataDirectoryExists(flags);
  return withReadBackend(flags, async (backend) => {
    const result = await backend.runQuery('alerts', {});
    printResult(result, flags, () => renderAlerts(result, backend.name));
    if (result.firing.some((alert) => !alert.silencedUntil)) return EXIT_CODE_FIRING;
    // `behind` is set when the rollups are stale. An alert may then be missing, so the check must not pass.
    return result.behind ? EXIT_CODE_UNKNOWN : 0;
  });
}
