// The page that is shown while the store is empty. It lists shell commands that send a first call.

import type { StoreStatus } from '../protocol';
import { createElement } from './dom';

type InstallPaths = StoreStatus['sending']['paths'];

export function renderEmptyState({ needsToken, paths }: StoreStatus['sending']): HTMLElement {
  const commandList = createElement('div');
  const tokenInput = createElement('input', { type: 'password', autocomplete: 'off' });
  const updateCommandList = (): void => commandList.replaceChildren(...renderCommands(paths, tokenInput.value));
  tokenInput.oninput = updateCommandList;
  updateCommandList();

  return createElement(
    'section',
    { className: 'panel empty-state' },
    createElement('h2', {}, 'Send your first call'),
    renderHint(
      'The store is empty. This page updates automatically when a call arrives. Your agent needs no code change.',
    ),
    !paths && renderHint("First install advisorscope in your agent's directory, as described in the manual."),
    needsToken &&
      createElement('label', { className: 'textbox' }, 'Bearer token (--token) to insert in the commands', tokenInput),
    commandList,
  );
}

const renderHint = (text: string): HTMLElement => createElement('p', { className: 'muted' }, text);

/** Renders a heading and a code block for each command. Without `paths`, the commands use the npm package. */
function renderCommands(paths: InstallPaths, token: string): HTMLElement[] {
  const cliCommand = paths ? `node ${quoteShellArgument(paths.command)}` : 'npx --no advisorscope';
  const registerModule = quoteShellArgument(paths?.register ?? 'advisorscope/register');
  const url = quoteShellArgument(location.origin);
  const tokenAssignment = token ? `ADVISORSCOPE_TOKEN=${quoteShellArgument(token)} ` : '';
  const commandByTitle = {
    'A Node agent': `${tokenAssignment}ADVISORSCOPE_ENDPOINT=${url} node --import ${registerModule} agent.js`,
    'An agent in any language': `${tokenAssignment}${cliCommand} run --url ${url} -- python agent.py`,
    'Your Claude Code history': `${tokenAssignment}${cliCommand} import --url ${url}`,
    'A demo with simulated data': `${cliCommand} serve --demo --port 4320`,
  };
  return Object.entries(commandByTitle).flatMap(([title, command]) => [
    createElement('h3', {}, title),
    createElement('pre', {}, createElement('code', {}, command)),
  ]);
}

/** Quotes `argument` for a POSIX shell, unless it has no special characters. */
function quoteShellArgument(argument: string): string {
  return /^[\w./:@-]+$/.test(argument) ? argument : `'${argument.replaceAll("'", "'\\''")}'`;
}
