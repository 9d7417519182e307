import { Option, type Command } from 'commander';
import { readConsoleExports } from '../../analysis/invoice/console-export';
import type { Invoice } from '../../analysis/invoice/invoice';
import { reconcileInvoice } from '../../analysis/invoice/reconcile';
import { UserError } from '../../common/errors';
import { parseTimeRange } from '../../common/time-range';
import { parsePercentage } from '../argument-parsers';
import { withReadBackend } from '../backend/open';
import { assertDataDirectoryExists } from '../backend/store';
import { pickFilterParameters, type QueryFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { printResult } from '../output/print';
import { renderReconciliation } from '../output/reconciliation';
import { createBackendOptions, createFilterOptions, createJsonOption } from '../shared-options';

const EXIT_CODE_MISMATCH = 1;
const EXIT_CODE_UNKNOWN = 2;

interface ReconcileFlags extends QueryFlags {
  api?: boolean;
  workspace?: string;
  apiKeyName?: string;
  /** A percentage, from 0 to 100. */
  tolerance: number;
}

export function defineCommand(command: Command): void {
  addOptions(
    command
      .description(
        'compare recorded spend with what Anthropic billed; exits 0 if within the tolerance, 1 if not, 2 if the check failed',
      )
      .argument('[file...]', 'cost or usage export from the Anthropic Console'),
    new Option('--api', 'query the Analytics API, with the key in ANTHROPIC_ADMIN_KEY'),
    new Option('--workspace <name>', 'include only this workspace in the billed amounts'),
    new Option('--api-key-name <name>', 'include only this API key in the billed amounts'),
    new Option('--tolerance <percent>', 'largest difference that counts as a match')
      .argParser(parsePercentage)
      .default(1),
    // Anthropic reports usage by UTC day, so there is no --timezone.
    ...createFilterOptions('the days in the file, or the last 30 days').filter(
      (option) => option.long !== '--timezone',
    ),
    createJsonOption(),
    ...createBackendOptions(),
  ).action(withExitCode(runReconcileCommand));
}

/** Compares the recorded spend with Anthropic's invoice data, from Console export files or the Analytics API. */
async function runReconcileCommand(paths: string[], flags: ReconcileFlags): Promise<number> {
  const hasFiles = paths.length > 0;
  if (hasFiles === Boolean(flags.api)) {
    throw new UserError("Pass either the Console's usage or cost export, or --api with ANTHROPIC_ADMIN_KEY set.");
  }
  assertDataDirectoryExists(flags);
  const invoice = await loadInvoice(paths, flags);
  if (invoice.days.length === 0)
    throw new UserError(['There is no complete day to compare.', ...invoice.notes].join(' '));

  return withReadBackend(flags, async (backend) => {
    const recordedSpend = await backend.runQuery('spend', {
      ...pickFilterParameters(flags),
      from: invoice.days[0],
      to: invoice.days.at(-1),
    });
    // `behind` is set when the rollups are stale, so the recorded spend may be too low.
    const result = { ...reconcileInvoice(recordedSpend, invoice, flags.tolerance / 100), behind: recordedSpend.behind };
    printResult(result, flags, () => renderReconciliation(result, invoice.days, flags.tolerance));
    if (result.withinTolerance === null || result.behind) return EXIT_CODE_UNKNOWN;
    return result.withinTolerance ? 0 : EXIT_CODE_MISMATCH;
  });
}

async function loadInvoice(paths: string[], flags: ReconcileFlags): Promise<Invoice> {
  const now = Date.now();
  const filter = { ...flags, ...parseTimeRange(flags, now) };
  if (!flags.api) return readConsoleExports(paths, filter, now);
  const { fetchInvoiceFromApi } = await import('../../analysis/invoice/analytics-api');
  return fetchInvoiceFromApi(filter, now);
}
