import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { asObject, parseObject, type JsonObject } from '../util/json';
import { runIgnoringErrors } from '../util/warnings';
import { getUserSettingsPath, PROJECT_SETTINGS_PATHS } from './settings-paths';

const SETTINGS_FLAG = '--settings';

/**
 * Sends Claude Code through the proxy when one of its settings files sets `ANTHROPIC_BASE_URL`. Those files take
 * precedence over the environment, and the `--settings` flag takes precedence over them.
 */
export interface ClaudeCodeRedirect {
  /** The base URL in the settings, which becomes the proxy's upstream. */
  upstream: string;
  /** Returns the command's arguments, with a `--settings` file that sets the base URL to `proxyUrl`. */
  buildArguments(proxyUrl: string): string[];
  removeTempFiles(): void;
}

/** Returns undefined if `command` is not Claude Code, or if no settings set its base URL. */
export function createClaudeCodeRedirect(command: string, args: string[]): ClaudeCodeRedirect | undefined {
  if (!/^claude(\.\w+)?$/.test(basename(command))) return undefined;
  const { flagValue, otherArgs } = extractSettingsFlag(args);
  // The flag's value is either JSON or a path.
  const flagSettings = parseObject(flagValue) ?? readSettingsFile(flagValue);
  const fileSettings = [...PROJECT_SETTINGS_PATHS, getUserSettingsPath()].map(readSettingsFile);
  const upstream = [flagSettings, ...fileSettings]
    .map((settings) => asObject(settings?.env)?.ANTHROPIC_BASE_URL)
    .find((url) => typeof url === 'string' && url !== '');
  if (!flagSettings || typeof upstream !== 'string') return undefined;

  // The settings may hold an API key, so they go in a private directory and not on the command line.
  const tempDirectory = mkdtempSync(join(tmpdir(), 'advisorscope-'));
  return {
    upstream,
    buildArguments(proxyUrl) {
      const path = join(tempDirectory, 'settings.json');
      const env = { ...asObject(flagSettings.env), ANTHROPIC_BASE_URL: proxyUrl };
      writeFileSync(path, JSON.stringify({ ...flagSettings, env }));
      return [SETTINGS_FLAG, path, ...otherArgs];
    },
    removeTempFiles: () => rmSync(tempDirectory, { recursive: true, force: true }),
  };
}

/** Finds `--settings VALUE` or `--settings=VALUE` in `args`. Without either, `flagValue` is an empty JSON object. */
function extractSettingsFlag(args: string[]): { flagValue: string; otherArgs: string[] } {
  const index = args.findIndex((arg) => arg === SETTINGS_FLAG || arg.startsWith(`${SETTINGS_FLAG}=`));
  if (index === -1) return { flagValue: '{}', otherArgs: args };
  if (args[index] === SETTINGS_FLAG) return { flagValue: args[index + 1] ?? '', otherArgs: args.toSpliced(index, 2) };
  return { flagValue: args[index]!.slice(SETTINGS_FLAG.length + 1), otherArgs: args.toSpliced(index, 1) };
}

function readSettingsFile(path: string): JsonObject | undefined {
  // TextDecoder removes a byte order mark.
  return runIgnoringErrors(() => parseObject(new TextDecoder().decode(readFileSync(path))));
}
