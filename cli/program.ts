import { Command } from 'commander';
import { version } from '../package.json';

/** The module of each command, in the order of the help text. */
const COMMAND_MODULES: Record<string, () => Promise<{ defineCommand(command: Command): void }>> = {
  serve: () => import('./commands/serve'),
  run: () => import('./commands/run'),
  proxy: () => import('./commands/proxy'),
  import: () => import('./commands/import'),
  report: () => import('./commands/report'),
  advise: () => import('./commands/advise'),
  experiment: () => import('./commands/experiment'),
  reconcile: () => import('./commands/reconcile'),
  silence: () => import('./commands/silence'),
  check: () => import('./commands/check'),
  sql: () => import('./commands/sql'),
  export: () => import('./commands/export'),
  delete: () => import('./commands/delete'),
  rename: () => import('./commands/rename'),
  dashboards: () => import('./commands/dashboards'),
  replay: () => import('./commands/replay'),
};

const VERSION_FLAGS = ['-V', '--version'];

/**
 * Builds the command line parser. If `firstArgument` names a command, only that command's module is loaded, which keeps
 * start-up short. `--version` loads none. Otherwise all are loaded, for the help text and for suggestions after a typo.
 */
export async function buildProgram(firstArgument = ''): Promise<Command> {
  const program = new Command('advisorscope')
    .description("Measure the cost, savings and latency of Anthropic's advisor tool.")
    .version(version)
    .enablePositionalOptions()
    .exitOverride()
    .showHelpAfterError('Add --help for the options.')
    .addHelpText(
      'after',
      '\nStart here:\n  advisorscope serve --demo                      show dashboards with simulated data\n' +
        '  advisorscope import && advisorscope serve      show your Claude Code history\n' +
        '  node --import advisorscope/register agent.js   trace a Node agent while serve runs',
    );

  if (VERSION_FLAGS.includes(firstArgument)) return program;
  const names = Object.hasOwn(COMMAND_MODULES, firstArgument) ? [firstArgument] : Object.keys(COMMAND_MODULES);
  for (const name of names) {
    const { defineCommand } = await COMMAND_MODULES[name]!();
    defineCommand(program.command(name));
  }
  return program;
}
