import { Option, type Command } from 'commander';
import { parseQueryFilter, type FilterParameters } from '../../analysis/query/filter';
import { buildReport, type UsageReport } from '../../analysis/report/report';
import { encryptStateFiles } from '../../collector/import/state-file';
import { FILTER_OPTIONS } from '../../collector/store/dimensions';
import { deleteCalls } from '../../collector/store/mutations/mutations';
import { buildFilterCondition } from '../../collector/store/sql';
import { UserError } from '../../common/errors';
import { formatCost, formatQuantity } from '../../common/format';
import { getDataDirectory, getStoreName, withExistingStore } from '../backend/store';
import type { StoreFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { renderTable } from '../output/text';
import { createConnectionOptions, createFilterOptions } from '../shared-options';

/** Calls match the filter, but were not deleted because --yes is missing. */
const EXIT_CODE_NOT_CONFIRMED = 1;

interface DeleteFlags extends StoreFlags, FilterParameters {
  yes?: boolean;
}

export function defineCommand(command: Command): void {
  addOptions(
    command.description('show the calls that match a filter, and delete them if --yes is given'),
    ...createConnectionOptions(),
  ).action(withExitCode(runDeleteCommand));
  // An environment variable must never confirm a deletion, or supply a filter that the command line omits.
  for (const option of [
    ...createFilterOptions('all time'),
    new Option('--yes', 'delete the matching calls permanently'),
  ]) {
    option.envVar = undefined;
    command.addOption(option);
  }
}

function runDeleteCommand(flags: DeleteFlags): Promise<number> {
  const now = Date.now();
  const filter = parseQueryFilter(flags, now);
  // The SQL condition `1` matches every row.
  if (buildFilterCondition(filter) === '1') {
    const dimensionFlags = FILTER_OPTIONS.map(({ name }) => `--${name}`).join(', ');
    throw new UserError(`delete needs a filter: ${dimensionFlags}, --where, --from or --to.`);
  }
  return withExistingStore(flags, async (store) => {
    await store.refreshRollups();
    const report = await buildReport(store, flags, now);
    if (flags.yes) {
      await encryptStateFiles(getDataDirectory(flags));
      await deleteCalls(store, filter);
    }
    if (report.groups.length === 0) {
      console.log(`No calls match in ${getStoreName(flags)}.`);
      return 0;
    }
    printMatchingCalls(report, flags);
    if (flags.yes) return 0;
    console.log('Nothing was deleted. Add --yes to delete these calls permanently.');
    return EXIT_CODE_NOT_CONFIRMED;
  });
}

function printMatchingCalls({ calls, cost, lowerBound, groups, range }: UsageReport, flags: DeleteFlags): void {
  const action = flags.yes ? 'Deleted' : 'This would delete';
  console.log(
    `${action} ${formatQuantity(calls, 'call')} costing ${formatCost(cost.total, lowerBound.total)}, ` +
      `from ${range.firstDay} to ${range.lastDay}, in ${getStoreName(flags)}:`,
  );
  const rows = groups.map((group) => [
    group.key ?? '',
    formatQuantity(group.calls, 'call'),
    formatCost(group.cost.total, group.lowerBound.total),
  ]);
  console.log(renderTable(rows));
}
