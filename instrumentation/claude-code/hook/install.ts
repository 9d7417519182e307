// Adds the hook to Claude Code's user settings, and removes it again. All other settings are preserved.
import { existsSync, mkdirSync, readFileSync, realpathSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { DEFAULT_ENDPOINT } from '../../export/settings';
import { resolveCommandTags } from '../../tags';
import { writeFileAtomically } from '../../util/atomic-write';
import { asArray, asObject, parseObject, type JsonObject } from '../../util/json';
import { ensurePrivateDirectory } from '../../util/state-directory';
import { getUserSettingsPath } from '../settings-paths';
import { getHookStatePath, type HookOptions } from './options';

const HOOK_EVENTS = ['Stop', 'SubagentStop', 'SessionEnd'];
/** A shell comment at the end of the installed command. It identifies the command whatever paths it contains. */
const COMMAND_MARKER = '# advisorscope-hook';

/** Returns the message to print. */
export function installHook(options: HookOptions, scriptPath: string): string {
  const { url = process.env.ADVISORSCOPE_ENDPOINT || DEFAULT_ENDPOINT, token = process.env.ADVISORSCOPE_TOKEN } =
    options;
  if (!/^https?:$/.test(URL.parse(url)?.protocol ?? '')) throw new Error('--url must start with http:// or https://.');
  const command = buildHookCommand(scriptPath, url, options);
  // The token goes in a private file: people share their settings, and other users can see a command line.
  const tokenPath = getHookStatePath(url, 'token');
  if (token && !tokenPath) {
    throw new Error('cannot save --token, because no state directory is writable. Set ADVISORSCOPE_STATE.');
  }
  const settingsPath = updateSettingsFile(command);
  if (token) writeFileSync(tokenPath!, token, { mode: 0o600 });
  return `Added the hook to ${settingsPath}. New sessions are sent to ${new URL(url).origin}.`;
}

/** Also deletes the hook's tokens and progress files. Returns the message to print. */
export function uninstallHook(): string {
  const settingsPath = updateSettingsFile(undefined);
  const stateDirectory = ensurePrivateDirectory('hook');
  if (stateDirectory) rmSync(stateDirectory, { recursive: true });
  return `The hook is no longer in ${settingsPath}.`;
}

function buildHookCommand(scriptPath: string, url: string, { service, tag }: HookOptions): string {
  const serviceArgs = service ? ['--service', service] : [];
  const tagArgs = Object.entries(resolveCommandTags(tag)).flatMap(([key, value]) => ['--tag', `${key}=${value}`]);
  const args = [process.execPath, realpathSync(scriptPath), '--url', url, ...serviceArgs, ...tagArgs];
  // The command prints nothing and succeeds even after Node or this package has been removed.
  return `${args.map(quoteShellArgument).join(' ')} >/dev/null 2>&1 || true ${COMMAND_MARKER}`;
}

function quoteShellArgument(argument: string): string {
  return /^[\w./:=@-]+$/.test(argument) ? argument : `'${argument.replaceAll("'", "'\\''")}'`;
}

/** Removes earlier installations of the hook, and adds `command` if it is given. Returns the settings file's path. */
function updateSettingsFile(command: string | undefined): string {
  const settingsPath = getUserSettingsPath();
  const fileExists = existsSync(settingsPath);
  // Replacing a symbolic link would detach the file from a dotfiles repository.
  const path = fileExists ? realpathSync(settingsPath) : settingsPath;
  const text = fileExists ? new TextDecoder().decode(readFileSync(path)) : '';
  const settings = parseSettings(text, path);
  const originalJson = JSON.stringify(settings);

  const hooks = asObject(settings.hooks) ?? {};
  const wasInstalled = removeInstalledHooks(hooks);
  if (command !== undefined) {
    for (const event of HOOK_EVENTS) {
      hooks[event] = [...asArray(hooks[event]), { hooks: [{ type: 'command', command }] }];
    }
  }
  if (Object.keys(hooks).length > 0) settings.hooks = hooks;
  else if (wasInstalled) delete settings.hooks;
  if (JSON.stringify(settings) === originalJson) return path;

  const indentation = /^[ \t]+(?=")/m.exec(text)?.[0] ?? 2;
  const mode = fileExists ? statSync(path).mode : undefined;
  mkdirSync(dirname(path), { recursive: true });
  writeFileAtomically(path, `${JSON.stringify(settings, null, indentation)}\n`, { mode });
  return path;
}

/**
 * Deletes the commands that end in `COMMAND_MARKER` from `hooks`, with the groups and events that become empty.
 * `hooks` maps an event to a list of groups, each of which has its own `hooks` list. Returns whether there were any.
 */
function removeInstalledHooks(hooks: JsonObject): boolean {
  const isInstalledHook = (hook: unknown): boolean => String(asObject(hook)?.command).endsWith(COMMAND_MARKER);
  const listGroupHooks = (group: unknown): unknown[] => asArray(asObject(group)?.hooks);
  const hasInstalledHook = (group: unknown): boolean => listGroupHooks(group).some(isInstalledHook);
  const affectedEvents = Object.keys(hooks).filter((event) => asArray(hooks[event]).some(hasInstalledHook));
  for (const event of affectedEvents) {
    const remainingGroups = asArray(hooks[event]).flatMap((group) => {
      if (!hasInstalledHook(group)) return [group];
      const otherHooks = listGroupHooks(group).filter((hook) => !isInstalledHook(hook));
      return otherHooks.length > 0 ? [{ ...asObject(group), hooks: otherHooks }] : [];
    });
    if (remainingGroups.length > 0) hooks[event] = remainingGroups;
    else delete hooks[event];
  }
  return affectedEvents.length > 0;
}

function parseSettings(text: string, path: string): JsonObject {
  // The JSON parser's own message is not shown, because it quotes the file, which may hold an API key.
  const settings = parseObject(text.trim() || '{}');
  const hooks = asObject(settings?.hooks ?? {});
  if (!settings || !hooks || HOOK_EVENTS.some((event) => !Array.isArray(hooks[event] ?? []))) {
    throw new Error(
      `Invalid settings file ${path}: expected a JSON object in which ` +
        `${HOOK_EVENTS.map((event) => `hooks.${event}`).join(', ')} are arrays or absent. The file was not modified.`,
    );
  }
  return settings;
}
