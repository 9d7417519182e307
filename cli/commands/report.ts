import { Option, type Command } from 'commander';
import { DIMENSIONS } from '../../collector/store/dimensions';
import { UserError } from '../../common/errors';
import { sanitizeTerminalText } from '../../common/format';
import { appendValue } from '../argument-parsers';
import { withReadBackend } from '../backend/open';
import { pickFilterParameters, type QueryFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { renderComparison } from '../output/comparison';
import { printResult } from '../output/print';
import { renderReport } from '../output/report';
import { renderReportCsv } from '../output/report-csv';
import { createBackendOptions, createFilterAndBaselineOptions, createJsonOption } from '../shared-options';

export function defineCommand(command: Command): void {
  const dimensionNames = [...DIMENSIONS.keys()].map((name) => (name === 'service' ? 'service (default)' : name));
  addOptions(
    command.description('show spend, savings, consultations, pauses and cache hit rates'),
    ...createFilterAndBaselineOptions('all time'),
    new Option(
      '--by <dimensions>',
      `break the totals down by ${dimensionNames.join(', ')} or tag:KEY; separate several with commas`,
    ).argParser(appendValue),
    new Option(
      '--compare [sides...]',
      'explain the change in spend between two periods (FROM..TO) or two versions (default: the time range and the period before it)',
    ).conflicts(['by', 'csv']),
    createJsonOption(),
    new Option('--csv', 'print the breakdown as CSV').conflicts('json'),
    ...createBackendOptions(),
  ).action(withExitCode(runReportCommand));
}

async function runReportCommand(flags: QueryFlags): Promise<void> {
  if (!flags.compare) return printUsageReport(flags);
  const sides = flags.compare === true ? [] : flags.compare.flatMap((argument) => argument.split(','));
  return printComparison(sides, flags);
}

function printUsageReport(flags: QueryFlags): Promise<void> {
  return withReadBackend(flags, async (backend) => {
    const report = await backend.runQuery('report', { ...pickFilterParameters(flags), by: flags.by });
    if (!flags.csv) {
      printResult(report, flags, () => renderReport(report, flags, backend.name));
      return;
    }
    process.stdout.write(renderReportCsv(report));
    // The data quality and staleness warnings go to stderr, so that stdout is valid CSV.
    const warnings = [report.caveats, report.behind ?? []].flat();
    for (const warning of warnings) console.error(sanitizeTerminalText(warning));
  });
}

/** @param sides The periods or versions to compare. If empty, the time range is compared with the preceding range. */
function printComparison(sides: string[], flags: QueryFlags): Promise<void> {
  if (sides.length > 2) throw new UserError(`--compare takes two periods or two versions, but got ${sides.length}.`);
  const [before, after] = sides;
  return withReadBackend(flags, async (backend) => {
    const comparison = await backend.runQuery('compare', { ...pickFilterParameters(flags), before, after });
    printResult(comparison, flags, renderComparison);
  });
}
