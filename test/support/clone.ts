/** Helpers for tests that install or build the project from a fresh clone. */
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { ROOT } from './paths';

const NPM_VARIABLE_PATTERN =
  /^(npm_config_(registry|cafile|userconfig|globalconfig|cache)|NODE_EXTRA_CA_CERTS|https?_proxy|no_proxy)$/i;

/** The environment variables that let npm use this user's registry, proxy and cache under a temporary HOME. */
export const NPM_ENVIRONMENT = {
  npm_config_userconfig: join(homedir(), '.npmrc'),
  npm_config_cache: join(homedir(), '.npm'),
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => NPM_VARIABLE_PATTERN.test(name))),
};

/**
 * Runs `command` and returns its standard output. Unlike `startProcess`, it inherits this process's environment, which
 * configures the package registry.
 */
export function runCommandSync(cwd: string, command: string, ...args: string[]) {
  return execFileSync(command, args, { cwd, encoding: 'utf8', stdio: 'pipe' });
}

/** Creates a Git repository in `directory` from the working tree's files, with nothing installed or built. */
export function createFreshClone(directory: string) {
  const paths = runCommandSync(ROOT, 'git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard').split('\0');
  for (const path of paths) {
    if (path && existsSync(join(ROOT, path))) cpSync(join(ROOT, path), join(directory, path));
  }
  runCommandSync(directory, 'git', 'init');
  runCommandSync(directory, 'git', 'add', '.');
  runCommandSync(directory, 'git', '-c', 'user.name=test', '-c', 'user.email=test@localhost', 'commit', '-m', 'Copy');
}
