import { Option, type Command } from 'commander';
import { withReadBackend } from '../backend/open';
import { pickFilterParameters, type QueryFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { renderExperiment } from '../output/experiment';
import { printResult } from '../output/print';
import { createBackendOptions, createFilterAndBaselineOptions, createJsonOption } from '../shared-options';

interface ExperimentFlags extends QueryFlags {
  by: string;
  control: string;
  pair?: string;
}

export function defineCommand(command: Command): void {
  addOptions(
    command.description('compare the arms of an experiment with a control, by success rate and cost'),
    new Option(
      '--by <dimension>',
      'dimension that defines the arms (variants): tag:KEY, version, pair, service or environment',
    ).makeOptionMandatory(),
    new Option('--control <value>', 'the arm to compare the others with').makeOptionMandatory(),
    new Option(
      '--pair <tag:key>',
      'tag that identifies the task, for a paired comparison when each task ran in every arm',
    ),
    ...createFilterAndBaselineOptions('all time'),
    createJsonOption(),
    ...createBackendOptions(),
  ).action(withExitCode(runExperimentCommand));
}

function runExperimentCommand(flags: ExperimentFlags): Promise<void> {
  const { by, control, pair } = flags;
  return withReadBackend(flags, async (backend) => {
    const experiment = await backend.runQuery('experiment', { ...pickFilterParameters(flags), by, control, pair });
    printResult(experiment, flags, renderExperiment);
  });
}
