import type { Command } from 'commander';
import { withReadBackend } from '../backend/open';
import { pickFilterParameters, type QueryFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { renderAdvice } from '../output/advice';
import { printResult } from '../output/print';
import { createBackendOptions, createFilterAndBaselineOptions, createJsonOption } from '../shared-options';

export function defineCommand(command: Command): void {
  addOptions(
    command.description('recommend setting changes for each service, with estimated savings'),
    ...createFilterAndBaselineOptions('the latest 30 days of data'),
    createJsonOption(),
    ...createBackendOptions(),
  ).action(withExitCode(runAdviseCommand));
}

function runAdviseCommand(flags: QueryFlags): Promise<void> {
  return withReadBackend(flags, async (backend) => {
    const advice = await backend.runQuery('advice', pickFilterParameters(flags));
    printResult(advice, flags, renderAdvice);
  });
}
