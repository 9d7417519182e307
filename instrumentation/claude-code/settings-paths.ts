import { homedir } from 'node:os';
import { join } from 'node:path';

/** Claude Code's settings files in the working directory, highest precedence first. */
export const PROJECT_SETTINGS_PATHS = ['.claude/settings.local.json', '.claude/settings.json'];

/** Returns the path of Claude Code's settings file for the current user. */
export function getUserSettingsPath(): string {
  return join(process.env.CLAUDE_CONFIG_DIR || join(homedir(), '.claude'), 'settings.json');
}
